"""Kernel source: templates, scalar expressions, and the frame around a kernel's body."""

import functools
import importlib.resources
import math
import re
import string
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xtensor._core import dtypes, elementwise_ops as ops, host
from xtensor._core.dispatch import quiet
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise

_TEMPLATES = importlib.resources.files(__package__) / "templates"
_BY_CODE = {dtype._code: dtype for dtype in dtypes.STANDARD}
_TYPED_CALL = re.compile(rf"\b(\w+)_({'|'.join(_BY_CODE)})[()]")
_WORD, _BLOCK = re.compile(r"\bWORD\((\d+)\)"), re.compile(r"i64 word\[(\d+)\]")
_MAY_NEED_MATH = re.compile(r"\b(?!(?:work|run)\()[a-z][a-z0-9]*\(|INF|NAN|IS_FINITE")
_INLINED_LINES = 16  # inlining longer functions makes a GPU kernel take seconds to build
_DEFINITION = re.compile(r"^FUNCTION \S+ (\w+)_\$T\(.*?(?=^FUNCTION |\Z)", re.M | re.S)


@functools.cache
def template(name: str) -> str:
    """The text of a template file."""
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def typed(text: str, dtype: DType) -> str:
    """`text` with `$T` and its relatives filled in for `dtype`.

    A half is an `$S` in memory, which `$UNPACK` makes a `$T` and `$PACK` makes of one.
    """
    stored, dtype = dtype, dtype._wide
    real = dtypes.real_of(dtype)
    return string.Template(text).safe_substitute(
        S=stored._bits._code,
        UNPACK=unpacking(stored),
        PACK=packing(stored),
        T=dtype._code,
        R=real._code,
        U="u64" if dtype.itemsize > 4 else "u32",
        F="f" if real is dtypes.float32 else "",
        ZERO=literal(0, dtype),
    )


def unpacking(dtype: DType) -> str:
    """The C function that makes a value of what is in memory, if that takes one."""
    return f"from_{dtype._code}_f32" if dtype._is_half else ""


def packing(dtype: DType) -> str:
    """The reverse of `unpacking`."""
    return f"to_{dtype._code}_f32" if dtype._is_half else ""


def literal(value: Any, dtype: DType) -> str:
    """A Python scalar as an exact C expression of `dtype`."""
    if dtype.kind == "c":
        real = dtypes.real_of(dtype)
        return f"make_{dtype._code}({literal(value.real, real)}, {literal(value.imag, real)})"
    if dtype.kind != "f":
        return f"({dtype._code}){int(value) % 2**64 if value < 0 else int(value)}UL"
    number = float(quiet.copy().run(dtype._numpy.type, value))
    if math.isfinite(number):
        return f"({number.hex()}{'f' if dtype is dtypes.float32 else ''})"
    sign = "-" if math.copysign(1, number) < 0 else ""
    return f"({dtype._code})({sign}{'NAN' if math.isnan(number) else 'INFINITY'})"


def scalar_words(value: Any, dtype: DType) -> bytes:
    """A Python scalar as the 64-bit words that `from_words` reads."""
    if dtype.kind == "c":
        real = dtypes.real_of(dtype)
        return scalar_words(value.real, real) + scalar_words(value.imag, real)
    if dtype._is_half:
        return bytes(quiet.copy().run(host.converted, value, dtype).tobytes()).ljust(8, b"\0")
    if dtype.kind == "f" and abs(value) < 1e38:
        return struct.pack("d" if dtype.itemsize == 8 else "f4x", value)
    if dtype.kind in "iu" and isinstance(value, int):
        return value.to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i").ljust(8, b"\0")
    number: np.generic = quiet.copy().run(dtype._numpy.type, value)
    return number.tobytes().ljust(8, b"\0")


def from_words(first: int, dtype: DType) -> str:
    """The C expression for a scalar that was passed from word `first` on."""
    if dtype.kind == "c":
        real = dtypes.real_of(dtype)
        return f"make_{dtype._code}({from_words(first, real)}, {from_words(first + 1, real)})"
    convert = f"BITS_AS_{dtype._code}" if dtype.kind == "f" else f"({dtype._code})"
    return f"{convert}(WORD({first}))"


def expression(op: Elementwise, names: Sequence[str], dtype: DType, result: DType) -> str:
    """C for `op` on the variables `names`, computed in `dtype`."""
    if op is ops.CAST:
        return conversion(names[0], dtype, result)
    form = re.sub(r"\b[a-d]\b", lambda m: names["abcd".index(m[0])], op.c_forms[dtype.kind])
    text = typed(form, dtype)
    return text if result.kind == "c" else f"({result._code})({text})"


def conversion(name: str, old: DType, new: DType) -> str:
    """C for the variable `name` in another dtype."""
    if old is new:
        return name
    re_part, im_part = (f"{name}.re", f"{name}.im") if old.kind == "c" else (name, "0")
    if new.kind == "c":
        return f"make_{new._code}({re_part}, {im_part})"
    if new.kind == "b":
        return f"(b8)({re_part} != 0 || {im_part} != 0)"
    if new.kind in "iu" and old.kind in "fc" and new is not dtypes.uint64:
        re_part = f"(i64){re_part}"  # wraps like NumPy, where a direct conversion is undefined
    return f"({new._code}){re_part}"


@functools.cache
def _functions() -> dict[str, str]:
    files = (file.name for file in _TEMPLATES.iterdir() if file.name.startswith("functions_"))
    return {found[1]: found[0] for name in files for found in _DEFINITION.finditer(template(name))}


@functools.lru_cache(maxsize=256)  # so the plans for many shapes share one string
def complete(dialect: str, text: str) -> str:
    """`text` after the dialect's header and the scalar functions that it calls."""
    definitions: dict[tuple[str, str], str] = {}
    seen = set()

    def collect(caller: str) -> None:
        for call in _TYPED_CALL.findall(caller):
            if call not in seen and call[0] in _functions():
                seen.add(call)
                definition = typed(_functions()[call[0]], _BY_CODE[call[1]])
                collect(definition)
                if definition.count("\n") > _INLINED_LINES:
                    definition = f"LONG_{definition}"
                definitions[call] = definition

    collect(text)
    text, names = "\n".join((*definitions.values(), text)), [f"dialect_{dialect}.h", "common.h"]
    if dialect == "c" and _MAY_NEED_MATH.search(text):  # reading those headers takes 15 ms
        names.insert(1, "dialect_c_math.h")
    return "\n".join((*map(template, names), text))


def opening(
    dialect: str,
    pointers: Mapping[str, DType],
    words: int,
    group_size: int,
    *,
    restrict: bool = False,
) -> str:
    """The signature of the kernel `run`, which takes pointers and then a block of 64-bit words.

    OpenCL cannot point into a buffer, so there the block starts with each pointer's offset.
    """
    shifted = list(pointers) if dialect == "opencl" else []
    star = "*RESTRICT " if restrict else "*"
    parameters = [f"GLOBAL {dtype._bits._code} {star}{name}" for name, dtype in pointers.items()]
    kernel = (
        f"__kernel __attribute__((reqd_work_group_size({group_size}, 1, 1))) void"
        if dialect == "opencl"
        else f'extern "C" __global__ void __launch_bounds__({group_size})'
    )
    return "\n".join(
        (
            f"#define GROUP_SIZE {group_size}",
            f"#define WORD(n) words.word[{len(shifted)} + (n)]",
            f"typedef struct {{ i64 word[{max(len(shifted) + words, 1)}]; }} Words;",
            f"{kernel} run({', '.join(parameters)}, const Words words) {{",
            *(f"    {name} += words.word[{n}];" for n, name in enumerate(shifted)),
        )
    )


def group_size(text: str) -> int:
    """The threads in a group of the kernel `text`, as its `opening` gave them."""
    found = re.search(r"^#define GROUP_SIZE (\d+)$", text, re.M)
    return int(found[1]) if found else 1


def with_words(text: str, words: bytes) -> str:
    """The kernel `text` with all its `words` written in, so that a launch supplies none."""
    values = struct.unpack(f"{len(words) // 8}Q", words)
    text = _WORD.sub(lambda found: f"(i64){values[int(found[1])]}UL", text)
    return _BLOCK.sub(lambda found: f"i64 word[{max(int(found[1]) - len(values), 1)}]", text)


@functools.lru_cache(maxsize=1024)
def from_template(
    dialect: str,
    name: str | tuple[str, ...],
    pointers: tuple[tuple[str, DType], ...],
    numbers: tuple[str, ...],
    settings: tuple[tuple[str, Any], ...],
    group_size: int,
) -> str:
    """A hand-written kernel, in one file or several. Its `$T` is the first pointer's dtype.

    `numbers` arrive in the words of each launch, and each of the `settings` replaces the
    placeholder of its name.
    """
    fields = {"INDEX": "i64", **dict(settings)}
    lines = [opening(dialect, dict(pointers), len(numbers), group_size)]
    lines.append(f"    typedef {fields['INDEX']} INDEX;")
    lines += (f"    const INDEX {key} = WORD({n});" for n, key in enumerate(numbers))
    files = map(template, [name] if isinstance(name, str) else name)
    text = string.Template("".join(files)).safe_substitute(fields, BEGIN="\n".join(lines), END="}")
    return complete(dialect, typed(text, pointers[0][1]))
