"""`onnx.export`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from xtensor._core import dispatch
from xtensor._core.layout import Shape, as_axis
from xtensor.io._files import PathLike, expanded, write_whole
from xtensor.onnx import _checksum
from xtensor.onnx._library import onnx_library
from xtensor.onnx._reading.model import LoadedModel
from xtensor.onnx._writing import batch, sampling, tensors
from xtensor.onnx._writing.batch import BATCH, Dimensions, Graph, Mismatch
from xtensor.onnx._writing.pieces import Cover
from xtensor.onnx._writing.serialization import to_model
from xtensor.onnx._writing.survey import Survey
from xtensor.onnx._writing.tensors import Tensor
from xtensor.onnx._writing.tracing import Input, Subject, Unexportable
from xtensor.onnx._writing.translation import translate

Axes = list[int | None]
# Formulas are found at prime batch sizes, which no other size in a model shares a factor with.
_PRIMES = ((53, 59, 61, 67), (1031, 1033, 1039, 1049), (5, 7, 11, 13))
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
        self._survey = Survey(subject, self._shapes)
        self._size, self._batch = 0, tensors.integers(0)
        self._batched = [(x, axis) for x, axis in self._inputs if axis is not None]
        for x, axis in self._batched[:1]:
            source = tensors.graph_input(x.name, x.dtype, x.example.shape)
            self._size, self._batch = x.example.shape[axis], batch.size_along(source, axis)

    def model(self) -> Any:
        """The ModelProto, checked against the function at other batch sizes."""
        graph = self._survey.graph(self._size)  # the example's own errors come as they are
        self._refuse_memory(graph)
        if not self._batched:
            return self._serialized([graph.outputs], [], [self._size])
        choices = [(primes, 1) for primes in _PRIMES]
        whole = max(self._size, 2)  # the function may take whole groups, or strides, only
        choices += [(_PRIMES[0], unit) for unit in range(2, whole + 1) if whole % unit == 0]
        problems = []
        for primes, unit in choices:
            seeds = [n * unit for n in primes]
            try:
                return self._generalized(Cover(self._survey, self._batch, seeds, unit, self._size))
            except Mismatch as problem:
                problems.append(problem)
            if self._survey.has_a_loop(seeds):  # which would take ever longer to trace
                break
        raise problems[0]

    def _refuse_memory(self, first: Graph) -> None:
        """Python state shows in a second call that differs from the first."""
        second = Graph(translate(self._subject.trace(self._shapes(self._size), calls=2)))
        if (place := first.difference(second)) is not None:
            raise Unexportable(
                f"onnx.export: a second call of the function differs from the first{place}, as "
                "with a cache, a counter or NumPy's random numbers, and an ONNX file keeps no "
                "state; pass the state in as arrays"
            )

    def _shapes(self, size: int) -> list[Shape]:
        return [x.shape(axis, size) for x, axis in self._inputs]

    def _generalized(self, cover: Cover) -> Any:
        graphs = [piece.outputs for piece in cover.pieces]
        if not self._survey.is_beyond_reach(cover.top):
            graphs[-1] = batch.limited(graphs[-1], self._batch, cover.top)
        model = self._serialized(graphs, cover.bounds, cover.sizes)
        if cover.doubtful:
            loaded = LoadedModel(model, "the exported graph")
            for size in cover.doubtful:
                if not sampling.agrees(loaded, self._survey.trace(size), self._inputs, size):
                    raise Mismatch(f"at batch size {size} it is not what it is at the sizes around")
        return model

    def _serialized(self, graphs: list[list[Tensor]], bounds: list[int], sizes: list[int]) -> Any:
        inputs = {}
        for x, axis in self._inputs:
            shape: Dimensions = [BATCH if a == axis else n for a, n in enumerate(x.example.shape)]
            inputs[x.name] = x.dtype, shape
        names = list(self._survey.trace(self._size).outputs)
        if any(list(self._survey.trace(size).outputs) != names for size in sizes):
            raise Mismatch("it has other results, or writes to other arguments, at some sizes")
        shapes = batch.output_shapes({size: self._survey.graph(size) for size in sizes})
        outputs = dict(zip(names, shapes, strict=True))
        conditions = [self._batch <= bound for bound in bounds]
        return to_model(self._subject.name, inputs, outputs, graphs, conditions)


def _write(model: Any, path: Path) -> None:
    weights, content = model.graph.initializer, bytearray()
    if sum(map(operator.methodcaller("ByteSize"), weights)) > _LARGEST_FILE:
        onnx, beside = onnx_library(), path.with_name(f"{path.name}.data")
        for x in weights:
            if (length := len(x.raw_data)) > 1024:
                onnx.external_data_helper.set_external_data(x, beside.name, len(content), length)
                content += x.raw_data
                x.ClearField("raw_data")
        write_whole(beside, content)
    write_whole(path, _checksum.signed(model, content))
