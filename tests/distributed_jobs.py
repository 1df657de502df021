"""What the ranks of tests/distributed run: `mpiexec -n 2 python distributed_jobs.py JOB ARGS`."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import xtensor as xt
from xtensor import distributed, nn
from xtensor.distributed import _transport

ROWS, BATCH = 45, 12  # the last batch has 9 rows, which neither 2 nor 4 ranks divide


def loss(model, x, y):
    return nn.cross_entropy(model(x), y)


@xt.compile
def gradient(model, x, y):
    return xt.grad(loss)(model, x, y)


@xt.compile
def update(model, opt, grads):
    opt.step(model, grads)


def data():
    generator = np.random.default_rng(0)
    return generator.normal(size=(ROWS, 5)).astype(np.float32), generator.integers(0, 3, ROWS)


def learner(seed):
    xt.random.seed(seed)
    model = nn.Sequential(nn.Dense(5, 7), nn.Tanh(), nn.Dense(7, 3))
    return model, nn.optim.SGD(model, lr=0.3, momentum=0.9)


def uneven_batches():
    """The last has 3 rows, so that one of 4 ranks gets none."""
    return np.split(np.arange(ROWS), [13, 29, 42])


def train(folder):
    """Equal shards from Batches, then uneven ones with weights."""
    rank, size, (x, y) = distributed.rank(), distributed.size(), data()
    model, opt = learner(seed=rank)
    distributed.broadcast((model, opt))
    for shard in nn.Batches(x, y, batch_size=BATCH, seed=0, rank=rank, size=size):
        update(model, opt, distributed.average(gradient(model, *shard)))
    for rows in uneven_batches():
        own = rows[rank::size]
        grads = xt.grad(loss)(model, xt.asarray(x[own]), xt.asarray(y[own]))
        update(model, opt, distributed.average(grads, weight=len(own)))
    xt.save(f"{folder}/{rank}", model.state())


def trees():
    """For 3 ranks, with buckets so small that every array spans several."""
    _transport.BUCKET_BYTES = 64
    rank, ramp = distributed.rank(), np.arange(35.0).reshape(5, 7)

    def tree(n):
        entries = {
            "transposed": xt.asarray(ramp * n, dtype=xt.float32).T,
            "others": [
                xt.asarray(ramp + n, device="cpu"),
                xt.asarray([1j * n], dtype=xt.complex64),
            ],
            "small": (xt.full((), n, dtype=xt.float32), xt.zeros((0, 2)), None),
        }
        return dict(reversed(entries.items())) if n == 2 else entries

    def check(got, n):
        want = tree(n)
        assert got["small"][2] is None
        for key, index in (("others", 0), ("others", 1), ("small", 0), ("small", 1)):
            same(got[key][index], want[key][index])
        same(got["transposed"], want["transposed"])

    def same(got, want):
        assert (got.device, got.dtype, got.shape) == (want.device, want.dtype, want.shape)
        np.testing.assert_allclose(xt.to_numpy(got), xt.to_numpy(want), 1e-6)

    own = tree(rank)
    check(distributed.average(own), 1)
    check(distributed.average(own, weight=(1, 0, 3)[rank]), 1.5)
    check(own, rank)
    distributed.broadcast(own, root=2)
    check(own, 2)
    assert distributed.average({"loss": rank * 3.0, "n": rank}) == pytest.approx(
        {"loss": 3, "n": 1}
    )
    assert distributed.average(5.0 if rank else np.nan, weight=rank > 0) == 5
    exact = {"count": xt.asarray([2**62 + rank]), "flags": np.array([rank == 0, rank > 0])}
    distributed.broadcast(exact)
    assert (exact["count"].tolist(), exact["flags"].tolist()) == ([2**62], [True, False])

    weights = [nn.Parameter(xt.ones(2), trainable=rank == n) for n in range(3)]
    opt = nn.optim.Adam(weights)  # each rank has the state of another weight
    distributed.broadcast(opt, root=1)
    assert {name[0] for name in opt.state().keys() - {"step", "lr"}} == {"1"}


def halves():
    """For 3 ranks. A sum that rounded at each step would differ in many of these."""
    _transport.BUCKET_BYTES = 256
    for half in (xt.float16, xt.bfloat16):
        rows = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32).astype(half.dtype)
        rows[:, 0] = xt.finfo(half).max
        own = rows[distributed.rank()]
        tree = {"ours": xt.asarray(own, copy=True), "numpy": own.copy(), "number": own[1]}
        a, b, c = rows.astype(np.float32)
        want = (a * 0.25 + b * 0.25 + c * 0.5).astype(half.dtype)
        got = distributed.average(tree, weight=(1, 1, 2)[distributed.rank()])
        assert got.pop("number") == want[1].item()
        for x in got.values():
            assert x.dtype is half and x.tolist() == want.tolist()
        del tree["number"]
        distributed.broadcast(tree, root=1)
        assert tree["ours"].tolist() == tree["numpy"].tolist() == rows[1].tolist()


def dropout():
    """Each rank has masks of its own, and a run that is loaded and broadcast goes on exactly."""
    layer, x = nn.Sequential(nn.Dropout(seed=distributed.rank())), xt.ones(64, dtype=xt.float32)
    distributed.broadcast(layer)
    assert xt.any(distributed.average(layer(x)) == 1)
    resumed = nn.Sequential(nn.Dropout())
    if distributed.rank() == 0:
        assert int(layer[0].generator.key) == 0
        resumed.load_state(layer.state())
    distributed.broadcast(resumed)
    assert resumed(x).tolist() == layer(x).tolist()


def mismatches():
    """Each is the same error on both ranks, after which they can go on."""
    rank, x = distributed.rank(), xt.ones(3, dtype=xt.float32)
    cases = {
        r"\['b'\] is absent on rank 0": {"a": x, "b": x} if rank else {"a": x},
        r"float32 \(3,\) on rank 0 and float32 \(2,\) on rank 1": x[rank:],
        r"float32 \(3,\) on rank 0 and float64": xt.ones(3, device="cpu") if rank else x,
        r"\[0\] is float32 \(3,\) on rank 0 and absent": [None if rank else x],
    }
    for message, tree in cases.items():
        with pytest.raises(ValueError, match=message):
            distributed.average(tree)
    with pytest.raises(ValueError, match="rank 0 calls average while rank 1 calls broadcast"):
        (distributed.broadcast if rank else distributed.average)(x)
    with pytest.raises(ValueError, match=r"root=0.*root=1"):
        distributed.broadcast(x, root=rank)
    with pytest.raises(ValueError, match="every rank has the weight 0"):
        distributed.average(x, weight=0)
    with pytest.raises(xt.TraceError, match="compile the gradient and the update separately"):
        xt.compile(distributed.average)(x)
    with pytest.raises(xt.GradientError, match=r"distributed\.average"):
        xt.grad(lambda x: distributed.average(x).sum())(x)
    assert distributed.average(x * rank).tolist() == [0.5] * 3


def surroundings():
    """For 2 ranks: each has half the cores, and its subprocess is no part of the job."""
    from threadpoolctl import threadpool_info

    assert all(x["num_threads"] <= max(os.cpu_count() // 2, 1) for x in threadpool_info())
    code = "from xtensor import distributed as d; assert (d.rank(), d.size()) == (0, 1)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert distributed.size() == 2


def fail(how):
    """Rank 1 stops, while rank 0 waits for it or is busy."""
    if how == "before_any_call" and os.environ.get("IS_SECOND"):
        raise KeyError("the second rank's trouble")
    distributed.average(1.0)
    if distributed.rank() == 1:
        if how == "fewer_steps":
            return
        if how == "exit":
            sys.exit("the second rank's trouble")
        raise KeyError("the second rank's trouble")
    if how == "others_busy":
        time.sleep(600)
    distributed.average(1.0)


if __name__ == "__main__":
    with xt.default_device(distributed.device()):
        globals()[sys.argv[1]](*sys.argv[2:])
