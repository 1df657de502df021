"""The parts that `import xtensor` leaves out load wherever they are first needed."""

import pytest
from robustness.helpers import python


@pytest.mark.devices("cpu")
def test_the_import_loads_no_layer_compiler_or_driver():
    heavy = "xtensor.nn", "xtensor.io", "xtensor._compile.function", "scipy", "cupy", "pyopencl"
    code = f"""
    import sys

    print([name for name in {heavy} if name in sys.modules])
    assert set(xt.__all__) <= set(dir(xt)) and not hasattr(xt, "compiled")
    from xtensor import *
    assert compile is xt.compile and nn is xt.nn and save is xt.io.save
    """
    assert python(code).stdout == "[]\n"


def test_first_use_inside_a_trace_and_a_gradient():
    code = """
    slope = xt.compile(xt.grad(lambda x: xt.sum(xt.nn.relu(x))))
    print(xt.to_numpy(slope(xt.asarray([-1.0, 2.0]))).tolist())
    """
    assert python(code).stdout == "[0.0, 1.0]\n"


def test_first_use_by_many_threads_at_once():
    code = """
    import sys
    from concurrent.futures import ThreadPoolExecutor

    sys.setswitchinterval(1e-5)
    uses = [
        lambda: xt.nn.relu(xt.ones(())),
        lambda: xt.compile(xt.abs)(xt.ones(())),
        lambda: xt.trace(xt.abs, xt.ones(()))(xt.ones(())),
        lambda: callable(xt.save) and callable(xt.profile),
    ]
    with ThreadPoolExecutor(8) as threads:
        print(sum(threads.map(lambda use: int(use()), uses * 2)))
    """
    assert python(code).stdout == "8\n"
