"""`onnx.export`."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, host
from xtensor._core.device import Device
from xtensor._core.exchange import to_numpy
from xtensor._core.layout import Shape, as_axis
from xtensor._core.spec import ArraySpec
from xtensor.io._files import PathLike, expanded, write_whole
from xtensor.onnx._library import onnx_library
from xtensor.onnx._reading.model import LoadedModel
from xtensor.onnx._writing import batch, tensors
from xtensor.onnx._writing.batch import BATCH, Dimensions, Graph, Mismatch
from xtensor.onnx._writing.serialization import to_model
from xtensor.onnx._writing.tensors import Tensor
from xtensor.onnx._writing.tracing import Input, Subject, Trace, Unexportable
from xtensor.onnx._writing.translation import translate

Axes = list[int | None]
# Formulas are found at prime batch sizes, which no other size in a model shares a factor with.
_PRIMES = (53, 59, 61, 67)
_OTHER_PRIMES = ((1031, 1033, 1039, 1049), (5, 7, 11, 13))
_CHECKED_SIZES = (1, 2, 3, 4, 1051)
_MOST_GUESSES = 16
_LARGEST_FILE = 2**31 - 2**26  # protobuf's limit, less room for the graph


def export(
    f: Callable[..., Any],
    path: PathLike,
    /,
    *example_args: Any,
    batch_axes: int | Sequence[int | None] | str | None = "auto",
) -> None:
    """Write a model or function to an ONNX file, with its weights frozen in.

    The arrays among `example_args`, for which an `ArraySpec` may stand, become the file's inputs.
    Other arguments are frozen. A model with dropout or batch statistics must be in `eval()` mode.

    The batch size stays variable. `batch_axes` has, for each argument, its batch axis or None;
    one value stands for all, so None fixes every shape. By default the batch is axis 0 of the
    first array, and of the other arrays that are as long and can grow with it.
    """
    onnx_library()
    if not callable(f):
        raise TypeError(
            f"onnx.export takes a function or a Module, then a path, not {type(f).__name__} first"
        )
    path = expanded(path)
    with dispatch.intercepting(None):
        subject = Subject(f, example_args)
        if len({x.name for x in subject.inputs}) < len(subject.inputs):
            raise ValueError("onnx.export: two inputs have one name; rename a key that has a dot")
        if any(x.dtype.kind == "c" for x in subject.inputs):
            raise TypeError("onnx.export: complex inputs are not supported; pass their two parts")
        guesses = (
            _guesses(subject.inputs) if batch_axes == "auto" else [_given(subject, batch_axes)]
        )
        model = _first_that_holds(subject, list(islice(guesses, _MOST_GUESSES)))
    _write(model, path)


def _guesses(inputs: list[Input]) -> Iterator[Axes]:
    """Choices of the inputs that have a batch axis, from all that could to the first alone."""
    lengths = {n: x.example.shape[0] for n, x in enumerate(inputs) if x.example.shape}
    if not lengths:
        yield [None] * len(inputs)
        return
    first, *others = (n for n, length in lengths.items() if length == lengths[min(lengths)])
    for count in dict.fromkeys((len(others), 0, *reversed(range(len(others))))):
        for chosen in combinations(others, count):
            yield [0 if n in (first, *chosen) else None for n in range(len(inputs))]


def _given(subject: Subject, batch_axes: Any) -> Axes:
    count = len(subject.args)
    each = batch_axes if isinstance(batch_axes, (tuple, list)) else [batch_axes] * count
    if len(each) != count:
        raise ValueError(
            f"onnx.export: batch_axes has {len(each)} entries for {count} example arguments; "
            "give an axis or None for each"
        )
    axes = [
        None
        if each[x.argument] is None
        else as_axis(
            f"onnx.export: batch_axes for {x.name}", each[x.argument], len(x.example.shape)
        )
        for x in subject.inputs
    ]
    pairs = zip(subject.inputs, axes, strict=True)
    sizes = {x.name: x.example.shape[axis] for x, axis in pairs if axis is not None}
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"onnx.export: the batch axes differ in size, {sizes}; in batch_axes, give None for "
            "an argument without one"
        )
    return axes


def _first_that_holds(subject: Subject, guesses: list[Axes]) -> Any:
    problems = []
    for axes in guesses:
        try:
            return _Export(subject, axes).model()
        except Mismatch as problem:
            problems.append(problem)
    raise ValueError(
        f"onnx.export: the function's graph depends on the batch size: {problems[0]}. Say which "
        "arguments have a batch axis with batch_axes=(0, None, ...), or fix every shape with "
        "batch_axes=None"
    ) from None


class _Export:
    """The export for one choice of batch axes."""

    def __init__(self, subject: Subject, axes: Axes) -> None:
        self._subject, self._inputs = subject, list(zip(subject.inputs, axes, strict=True))
        self._at = functools.cache(self._translated)
        self._size, self._batch = 0, tensors.integers(0)
        self._batched = [(x, axis) for x, axis in self._inputs if axis is not None]
        for x, axis in self._batched[:1]:
            source = tensors.graph_input(x.name, x.dtype, x.example.shape)
            self._size, self._batch = x.example.shape[axis], batch.size_along(source, axis)

    def model(self) -> Any:
        """The ModelProto, checked against the function at other batch sizes."""
        self._at(self._size)  # the example's own errors come as they are
        self._refuse_memory()
        if not self._batched:
            return self._serialized(self._merged([self._size]), [self._size])
        multiples = tuple(max(self._size, 2) * n for n in _PRIMES)  # for batches of whole groups
        problems = []
        for sizes in (_PRIMES, multiples, *_OTHER_PRIMES):
            try:
                return self._generalized(list(sizes))
            except Mismatch as problem:
                problems.append(problem)
        raise problems[0]

    def _refuse_memory(self) -> None:
        """Python state shows in a second call that differs from the first."""
        first = self._at(self._size)[1]
        second = Graph(translate(self._subject.trace(self._shapes(self._size), calls=2)))
        if (place := first.difference(second)) is not None:
            raise Unexportable(
                f"onnx.export: a second call of the function differs from the first{place}, as "
                "with a cache, a counter or NumPy's random numbers, and an ONNX file keeps no "
                "state; pass the state in as arrays"
            )

    def _shapes(self, size: int) -> list[Shape]:
        return [x.shape(axis, size) for x, axis in self._inputs]

    def _translated(self, size: int) -> tuple[Trace, Graph]:
        trace = self._subject.trace(self._shapes(size))
        return trace, Graph(translate(trace))

    def _failure(self, size: int) -> Exception | None:
        try:
            self._at(size)
        except Exception as error:  # the user's function may reject a size in any way
            return error
        return None

    def _merged(self, sizes: list[int]) -> list[Tensor]:
        return batch.merge({size: self._at(size)[1] for size in sizes}, self._batch)

    def _generalized(self, sizes: list[int]) -> Any:
        for size in sizes:
            if error := self._failure(size):
                raise Mismatch(f"at batch size {size} it fails with {error!r}")
        graph, doubtful = self._merged(sizes), []
        for size in dict.fromkeys((*_CHECKED_SIZES, self._size)):
            if error := self._failure(size):
                if isinstance(error, Unexportable):
                    raise error
            elif size not in sizes:
                try:
                    graph = self._merged([*sizes, size])
                    sizes.append(size)
                except Mismatch:
                    doubtful.append(size)
        model = self._serialized(graph, sizes + doubtful)
        # At batch 1, or one that equals another size, the same function often takes fewer steps.
        if doubtful:
            loaded = LoadedModel(model, "the exported graph")
            for size in doubtful:
                if not self._agrees(loaded, size):
                    raise Mismatch(f"at batch size {size} it is not what it is at {sizes[0]}")
        return model

    def _agrees(self, loaded: LoadedModel, size: int) -> bool:
        generator = np.random.default_rng(0)
        data = [_sample(x, x.shape(axis, size), axis, generator) for x, axis in self._inputs]
        try:
            wanted = self._at(size)[0].run(data)
        except (IndexError, ValueError) as error:
            raise Mismatch(f"checking it at batch size {size} fails with {error!r}") from None
        try:
            got = loaded.run([host.share(x) for x in data], Device("cpu"))
        except (IndexError, ValueError):
            return False
        return len(got) == len(wanted) and all(map(_close, map(to_numpy, got), wanted))

    def _serialized(self, graph: list[Tensor], sizes: list[int]) -> Any:
        inputs = {}
        for x, axis in self._inputs:
            shape: Dimensions = [BATCH if a == axis else n for a, n in enumerate(x.example.shape)]
            inputs[x.name] = x.dtype, shape
        shapes = batch.output_shapes({size: self._at(size)[1] for size in sizes})
        outputs = dict(zip(self._at(self._size)[0].outputs, shapes, strict=True))
        return to_model(self._subject.name, inputs, outputs, graph)


def _sample(x: Input, shape: Shape, axis: int | None, generator: Any) -> NDArray[Any]:
    """Values in the range of the example's, in which no two rows are alike."""
    if isinstance(x.example, ArraySpec) or 0 in x.example.shape:
        data = np.zeros(shape, x.dtype._numpy)
    elif axis is None:
        data = to_numpy(x.example)
    else:
        data = to_numpy(x.example).take(np.arange(shape[axis]), axis, mode="wrap")
    if x.dtype.kind == "f":
        scales = generator.uniform(0.75, 1, shape)
        data = data * scales if data.any() else generator.uniform(-1, 1, shape)
    return np.array(data, x.dtype._numpy, order="C")


def _close(got: NDArray[Any], wanted: NDArray[Any]) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, wanted)
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return np.allclose(got, wanted, rtol=1e-4, atol=1e-4 * scale + 1e-6, equal_nan=True)


def _write(model: Any, path: Path) -> None:
    weights = model.graph.initializer
    if sum(map(operator.methodcaller("ByteSize"), weights)) > _LARGEST_FILE:
        onnx, beside, content = onnx_library(), path.with_name(f"{path.name}.data"), bytearray()
        for x in weights:
            if (length := len(x.raw_data)) > 1024:
                onnx.external_data_helper.set_external_data(x, beside.name, len(content), length)
                content += x.raw_data
                x.ClearField("raw_data")
        write_whole(beside, content)
    write_whole(path, model.SerializeToString())
