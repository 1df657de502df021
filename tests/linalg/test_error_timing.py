import pytest

import xtensor as xt


@pytest.mark.parametrize(
    "call", [xt.linalg.inv, xt.linalg.cholesky, lambda a: xt.linalg.solve(a, a)]
)
def test_try_around_the_call_catches_a_bad_matrix(call):
    with pytest.raises(xt.linalg.LinAlgError):
        call(xt.zeros((2, 2)))
