"""A compiled step of decoding, which reads no more of its cache than is filled."""

import functools

from xtensor._backends.commands import CommandList, Unbuilt, placeholder
from xtensor._backends.cpu import native
from xtensor._backends.cpu.launches import KernelLaunch
from xtensor._backends.kernels import render_cpu, source
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands


def record(commands: CommandList, form: Form, given: Operands, cores: int) -> list[Array] | None:
    """Add the forward pass, if it is for a few queries at an offset that is an array."""
    query, key, value, mask, offsets, counters, _ = given
    is_plain = (
        mask is None and counters is None and all(x._strides[3] == 1 for x in given.arrays[:3])
    )
    if offsets is None or not (is_plain and given.are_few):
        return None
    (batch, heads, length, width), dtype = query._shape, query._dtype
    result = placeholder(form.stored((batch, heads, length, value._shape[3])), dtype, query.device)
    numbers = [placeholder((batch, heads, length), dtype._wide, query.device) for _ in range(2)]
    macros: dict[str, object] = {
        **{
            "HEADS": heads,
            "LENGTH": length,
            "KEYS": key._shape[2],
            "SHARING": heads // key._shape[1],
        },
        **{
            "KEY_WIDTH": width,
            "VALUE_WIDTH": value._shape[3],
            "OFFSETS_BATCH": offsets._strides[0],
        },
        "SCALE": source.literal(form.scale, dtype._wide),
    }
    for name, x in {
        "QUERY": query,
        "KEY": key,
        "VALUE": value,
        "RESULT": form.turned(result),
    }.items():
        macros |= {f"{name}_{a}": x._strides[n] for n, a in enumerate(("BATCH", "HEAD", "ROW"))}
    lines = [f"#define {name} ({text})" for name, text in macros.items()]
    text = source.typed("\n".join([*lines, source.template("attention_host.c")]), dtype)
    work = query.size * key._shape[2]
    plan = render_cpu.Pass(
        source.complete("c", text), batch * heads * length, work, (*range(7),), False
    )
    launch = Unbuilt(native.function, plan.source, functools.partial(KernelLaunch, plan, cores))
    commands.add(launch, query, key, value, offsets, result, *numbers)
    return [result, *numbers]
