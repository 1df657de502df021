"""What nesting the transforms costs: `python -m benchmarks.transforms --device D`.

The gradient of a compiled convnet may take 1.3 times as long as its compiled gradient.
Checkpointing each block of a transformer must halve a step's peak memory, for at most 1.4 times the
time. The exit status is 1 if a target is missed.
"""

import argparse
import functools
import sys
import tracemalloc

import numpy as np

import xtensor as xt
from benchmarks import libraries, workloads
from benchmarks.timing import seconds_per_call
from xtensor import nn


def in_turns(library, *calls):
    """The seconds of each call. They take turns, so that a busy machine slows them alike."""
    return np.min([[seconds_per_call(library, call) for call in calls] for _ in range(3)], axis=0)


def peak_mib(call):
    """Of what `call` allocates: by NumPy's account on cpu, and elsewhere by the pool's."""
    xt.release_memory()
    before = xt.memory_info().used
    tracemalloc.start()
    call()
    on_host = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (xt.memory_info().reserved - before or on_host) / 2**20


def compiled_gradients(library, is_gpu):
    weights, arrays = workloads.standard(is_gpu)["convnet_step"].inputs()
    args = [list(map(library.array, weights)), *map(library.array, arrays)]

    def loss(weights, x, y):
        return nn.cross_entropy(workloads.convnet(library, weights, x), y)

    ways = xt.compile(xt.grad(loss)), xt.grad(xt.compile(loss))
    outer, inner = in_turns(library, *(functools.partial(way, *args) for way in ways))
    print(
        f"convnet: compile(grad(f)) {1e3 * outer:.3f} ms, grad(compile(f)) {1e3 * inner:.3f} ms, "
        f"which is {inner / outer:.2f} times as long"
    )
    return inner <= 1.3 * outer


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.attention_norm, self.attention = (
            nn.LayerNorm(width),
            nn.MultiheadAttention(width, heads),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Dense(width, 4 * width), nn.GELU(), nn.Dense(4 * width, width)
        )

    def __call__(self, x):
        x = x + self.attention(self.attention_norm(x), is_causal=True)
        return x + self.mlp(x)


def train(model, opt, x):
    value, grads = xt.value_and_grad(lambda model: xt.mean(model(x) ** 2))(model)
    opt.step(model, grads)
    return value


def checkpoints(library, is_gpu):
    batch, length, width = (8, 512, 512) if is_gpu else (4, 128, 64)
    x, is_met = xt.random.normal((batch, length, width), dtype=xt.float32), True
    for mode, step in (("eager", train), ("compiled", xt.compile(train))):
        calls = []
        for wrap in (lambda block: block, xt.checkpoint):
            model = nn.Sequential(*(wrap(Block(width, width // 32)) for _ in range(12)))
            calls.append(functools.partial(step, model, nn.optim.Adam(model), x))
        (plain, slower), (whole, less) = in_turns(library, *calls), map(peak_mib, calls)
        print(
            f"transformer, {mode}: {1e3 * plain:.1f} ms and {whole:.0f} MiB; with checkpoints "
            f"{slower / plain:.2f} times the time and {less / whole:.2f} times the memory"
        )
        is_met &= slower <= 1.4 * plain and 2 * less <= whole
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    library = libraries.Xtensor(parser.parse_args().device, compiled=False)
    is_gpu = library.device.kind != "cpu" and library.device._backend.runtime.limits.is_gpu
    with xt.default_device(library.device):
        targets = compiled_gradients, checkpoints
        if missed := [each.__name__ for each in targets if not each(library, is_gpu)]:
            sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
