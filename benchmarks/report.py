"""The figures of `python -m benchmarks --json FILE` as tables and a chart.

`python -m benchmarks.report FILE [CHART.svg]`
"""

import json
import sys
from pathlib import Path

from benchmarks import loops, models

CONTENDERS = ("numpy", "cupy", "torch", "torch.compile", "jax.jit")


def _times(figures, key):
    return {name: each[key]["seconds"] for name, each in figures["results"].items() if key in each}


def _best_peer(times):
    return min((times[name] for name in CONTENDERS if name in times), default=None)


def _floors(figures):
    """Each workload's bytes and operations, at the best rates of a plain sum and product."""
    work = figures["work"]

    def rate(key, unit):
        times = _times(figures, key) if key in work else None
        return work[key][unit] / min(times.values()) if times else float("inf")

    bandwidth, speed = rate("sum", "bytes"), rate("matmul", "flops")
    return {
        key: max(each["bytes"] / bandwidth, each["flops"] / speed) for key, each in work.items()
    }


def _markdown(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(figures):
    """Milliseconds for each call, and for xtensor the ratio to the fastest peer."""
    results, rows = figures["results"], []
    for key, floor in _floors(figures).items():
        times = _times(figures, key)
        best, cells = _best_peer(times), []
        for name in results:
            cells.append(f"{times[name] * 1e3:.3g}" if name in times else "")
            if " " in name and name in times and best:
                cells[-1] += f" ({times[name] / best:.2f}x)"
        rows.append([key, f"{floor * 1e3:.3g}" if floor else "", *cells])
    halves = list(models.table(is_gpu=True))
    for key in halves:
        sizes = [each.get(key, {}).get("reserved") for each in results.values()]
        cells = [f"{size / 2**30:.2f}" if size else "" for size in sizes]
        rows += [[f"{key}, reserved GiB", "", *cells]] * any(sizes)
    for key in ("mlp_step", "convnet_step", *loops.WORKLOADS, *halves):
        firsts = [f"{each[key]['first']:.2f}" if key in each else "" for each in results.values()]
        rows += [[f"{key}, first call, s", "", *firsts]] * any(firsts)
    peaks = [each.get("convnet_step", {}).get("peak") for each in results.values()]
    cells = [f"{peak / 2**20:.0f}" if peak else "" for peak in peaks]
    rows += [["convnet_step, peak MiB", "", *cells]] * any(peaks)
    return (
        "; ".join(figures["hardware"]) + "\n\n" + _markdown(["ms", "floor", *results], rows) + "\n"
    )


def chart(figures, path, count=12):
    """Each library's time over the fastest peer's, for the first `count` workloads."""
    import matplotlib.pyplot as plt

    keys = list(figures["work"])[:count]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for name in figures["results"]:
        timed = [(row, _times(figures, key)) for row, key in enumerate(keys)]
        points = [(times[name] / _best_peer(times), row) for row, times in timed if name in times]
        is_ours = " " in name
        label = f"xtensor {name}" if is_ours else name
        marker = "|" if not is_ours else "o" if name.endswith("compiled") else "x"
        axes.scatter(
            *zip(*points, strict=True), marker=marker, s=40 if is_ours else 140, label=label
        )
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.set(xscale="log", xlabel="time over the fastest peer's", title=figures["hardware"][0])
    axes.set_yticks(range(len(keys)), keys)
    axes.invert_yaxis()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    print(tables(saved))
    if sys.argv[2:]:
        chart(saved, sys.argv[2])
