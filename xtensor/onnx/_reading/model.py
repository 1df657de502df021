"""`onnx.load`."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.precision import without_autocast
from xtensor._namespace.conversion import asarray
from xtensor.io._files import PathLike, expanded
from xtensor.io._lookalikes import lookalike, stand_in
from xtensor.onnx import _checksum
from xtensor.onnx._library import onnx_library
from xtensor.onnx._reading.operators import ELEMENT_TYPES
from xtensor.onnx._reading.program import STANDARD_DOMAINS, Problems, Program, type_name
from xtensor.onnx._reading.values import placed

_OLDEST_OPSET = 7
_NEWEST_OPSET = 29  # a later one may give any operator another meaning


class _Unsupported(ValueError):
    """A sound file that asks for more than there is."""


class LoadedModel:
    """The function in an ONNX file. It takes the inputs in order, or by `input_names`."""

    def __init__(self, model: Any, name: str) -> None:
        graph, self._name = model.graph, name
        opset = max(
            (x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS), default=0
        )
        problems: Problems = {}
        if 0 < opset < _OLDEST_OPSET:
            problems[f"opset {opset}: the oldest that can be read is {_OLDEST_OPSET}"] = []
        if opset > _NEWEST_OPSET:
            problems[f"opset {opset}: the newest that can be read is {_NEWEST_OPSET}"] = []
        self._program = Program(graph, opset, problems)
        weights = {x.name for x in graph.initializer}
        self._inputs = {x.name: x.type.tensor_type for x in graph.input if x.name not in weights}
        for each in (*graph.input, *graph.output):
            kind = each.type.WhichOneof("value")
            if kind != "tensor_type":
                problems.setdefault(f"an input or output of {kind}", []).append(repr(each.name))
            elif (number := each.type.tensor_type.elem_type) not in ELEMENT_TYPES:
                problems.setdefault(f"tensors of {type_name(number)}", []).append(repr(each.name))
        if problems:
            lines = "".join(f"\n  {problem}{_at(places)}" for problem, places in problems.items())
            raise _Unsupported(f"onnx.load: {name} uses what is not supported:{lines}")
        without_autocast(self._program.fold)()
        self.input_names, self.output_names = tuple(self._inputs), tuple(self._program.outputs)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """The outputs as a tuple, or the only one, on the device of the arguments."""
        given = dict(zip(self.input_names, args, strict=False)) | named
        if given.keys() != self._inputs.keys() or len(given) != len(args) + len(named):
            raise TypeError(
                f"{self._name} takes the inputs {self.input_names}, but got {len(args)} by "
                f"position and {tuple(named)} by name"
            )
        arrays = [x for x in given.values() if isinstance(x, Array)]
        device = dispatch.common_device(self._name, *arrays) if arrays else resolve(None)
        results = self.run([self._checked(n, given[n], device) for n in self._inputs], device)
        return results[0] if len(results) == 1 else tuple(results)

    def _checked(self, name: str, value: Any, device: Device) -> Array:
        form = self._inputs[name]
        dtype = ELEMENT_TYPES[form.elem_type]
        x = asarray(value, device=device)
        if not hasattr(value, "dtype") and x.dtype.kind in (dtype.kind, "i"):  # Python numbers
            x = asarray(value, dtype=dtype, device=device)
        if x.dtype is not dtype:
            raise TypeError(
                f"{self._name}: input {name!r} must be {dtype}, not {x.dtype}; use xt.astype"
            )
        sizes = [d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in form.shape.dim]
        fits = len(sizes) == x.ndim and all(
            isinstance(wanted, str) or wanted == size
            for wanted, size in zip(sizes, x.shape, strict=True)
        )
        if form.HasField("shape") and not fits:
            wanted = ", ".join(map(str, sizes))
            raise ValueError(
                f"{self._name}: input {name!r} must have shape ({wanted}), not {x.shape}"
            )
        return x

    @without_autocast
    def run(self, inputs: list[Array], device: Device) -> list[Array]:
        """The outputs in the file's dtypes. They share memory with nothing else."""
        try:
            values = self._program.run(dict(zip(self._inputs, inputs, strict=True)), device)
        except Exception as error:
            error.add_note(f"in {self._name}")
            raise
        # An output may be a view of an input, of a weight or of another output.
        return [elementwise.copy(placed(value, device)) for value in values]

    def __repr__(self) -> str:
        return f"<{self._name}: {', '.join(self.input_names)} -> {', '.join(self.output_names)}>"


def _at(places: list[str]) -> str:
    others = f" and {len(places) - 1} more" if len(places) > 1 else ""
    return f", at {places[0]}{others}" if places else ""


def load(path: PathLike, /) -> LoadedModel:
    """The model in an ONNX file, as a function of arrays. One output comes back bare.

    It runs on the device of its arguments, and can be compiled and differentiated.
    """
    onnx, file = onnx_library(), expanded(path)
    content = file.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
        domains = {x.domain for x in model.opset_import}
        is_standard = any(node.domain in STANDARD_DOMAINS for node in model.graph.node)
        if not model.graph.output or (is_standard and domains.isdisjoint(STANDARD_DOMAINS)):
            raise ValueError("it lacks a graph or an opset")
        external = [x for x in _tensors(model.graph) if x.data_location == x.EXTERNAL]
        for tensor in external:
            _read_external(tensor, file)
        _checksum.check(content, (tensor.raw_data for tensor in external))
        if model.functions:
            model = importlib.import_module("onnx.inliner").inline_local_functions(model)
        with dispatch.intercepting(None):
            loaded = LoadedModel(model, str(path))
        # The checker knows nothing of newer versions, and takes models below 2 GB only.
        if model.ir_version <= onnx.IR_VERSION and sum(len(x.raw_data) for x in external) < 2**30:
            onnx.checker.check_model(model)
    except (_Unsupported, MemoryError):
        raise
    except Exception as error:  # protobuf, the checker and the operators each have their own
        cause = lookalike(content, besides=("an ONNX",)) or error
        raise ValueError(
            f"onnx.load: {path} is damaged, or is not an ONNX file: {cause}"
        ) from error
    return loaded


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.type == attribute.TENSOR:
            yield attribute.t
        elif attribute.type == attribute.GRAPH:
            yield from _tensors(attribute.g)


def _read_external(tensor: Any, model: Path) -> None:
    """Bring in a tensor's bytes from a file in the model's folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    source = (model.parent / location).resolve()
    # Download caches link both files into one other folder.
    if not any(map(source.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"its data file {location!r} lies outside its folder")
    if not source.is_file():
        raise ValueError(f"its data file {location!r} is missing; keep the two files together")
    offset, size = int(entries.get("offset", 0)), source.stat().st_size
    length = int(entries.get("length", size - offset))
    with source.open("rb") as data:
        if cause := stand_in(data.read(1024)):  # which may be longer than a small tensor
            raise ValueError(f"its data file {location!r} has no data: {cause}")
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"its data file {location!r} is too short")
        data.seek(offset)
        tensor.raw_data = data.read(length)
    tensor.data_location = tensor.DEFAULT
    del tensor.external_data[:]
