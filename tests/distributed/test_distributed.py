"""Real jobs under mpiexec, and the same calls in one process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import distributed_jobs as jobs
import numpy as np
import pytest
from sklearn.datasets import load_digits

import xtensor as xt
from examples import train_images
from xtensor import distributed, nn
from xtensor.distributed import _world

on_cpu = pytest.mark.devices("cpu")
SECONDS = 240  # only a deadlock takes this long
JOB = (sys.executable, jobs.__file__)


@pytest.fixture
def run(device, tmp_path):
    """Run a command in a temporary folder, with this device's kind as the default."""

    def run(*command, fails=False, **variables):
        variables["XTENSOR_DEVICE"] = device.kind
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            list(map(str, command)), cwd=tmp_path, env=os.environ | variables, **options
        ) as process:
            try:
                output, errors = process.communicate(timeout=SECONDS)
            finally:
                process.terminate()  # unlike a kill, this lets mpiexec end its ranks
        assert (process.returncode != 0) == fails, errors
        return errors if fails else output

    return run


def mpiexec(ranks):
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=folders)
    assert launcher, "there is no mpiexec; install xtensor[dev]"
    return launcher, "-n", ranks


def assert_close(got, want, tolerance):
    assert got.keys() == want.keys()
    for path, x in got.items():
        np.testing.assert_allclose(
            xt.to_numpy(x), xt.to_numpy(want[path]), rtol=0, atol=tolerance, err_msg=path
        )


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_learn_what_one_process_does_from_the_combined_batch(ranks, run, tmp_path):
    (x, y), (model, opt) = jobs.data(), jobs.learner(seed=0)
    shuffled = nn.Batches(np.arange(jobs.ROWS), batch_size=jobs.BATCH, seed=0, device="cpu")
    equal_shards = [np.asarray(rows)[: len(rows) // ranks * ranks] for rows in shuffled]
    for rows in equal_shards + jobs.uneven_batches():
        opt.step(model, xt.grad(jobs.loss)(model, xt.asarray(x[rows]), xt.asarray(y[rows])))

    run(*mpiexec(ranks), *JOB, "train", tmp_path)
    first, *others = (xt.load(tmp_path / str(rank)) for rank in range(ranks))
    assert_close(first, model.state(), 1e-5)
    for other in others:
        assert_close(other, first, 0)


def test_trees_of_any_layout_dtype_and_device(run):
    run(*mpiexec(3), *JOB, "trees")


def test_the_mean_of_halves_is_rounded_once(run):
    run(*mpiexec(3), *JOB, "halves")


@on_cpu
def test_ranks_that_differ_get_an_error_and_no_deadlock(run):
    run(*mpiexec(2), *JOB, "mismatches")


def test_ranks_drop_other_units(run):
    run(*mpiexec(2), *JOB, "dropout")


@on_cpu
def test_ranks_share_the_cores_and_can_start_subprocesses(run):
    unset = dict.fromkeys(_world._THREAD_COUNTS, "")
    run(*mpiexec(2), *JOB, "surroundings", **unset)


@on_cpu
@pytest.mark.parametrize("how", ["others_waiting", "others_busy", "before_any_call", "exit"])
def test_an_error_on_one_rank_ends_the_job(how, run):
    job = (*JOB, "fail", how)
    errors = run(*mpiexec(1), *job, ":", "-n", 1, "env", "IS_SECOND=1", *job, fails=True)
    assert "the second rank's trouble" in errors


@on_cpu
def test_a_rank_with_fewer_steps_ends_the_job(run):
    assert "rank 1 has already ended" in run(*mpiexec(2), *JOB, "fail", "fewer_steps", fails=True)


@on_cpu
def test_only_several_processes_need_mpi4py(run, tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('not installed')")
    code = f"import runpy; runpy.run_path({jobs.__file__!r}, run_name='__main__')"
    command = (sys.executable, "-c", code, "train", tmp_path)  # -c finds the mpi4py.py here
    run(*command)
    assert xt.load(tmp_path / "0").keys() == jobs.learner(0)[0].state().keys()
    assert "install xtensor[mpi]" in run(*mpiexec(2), *command, fails=True)


@pytest.mark.devices("cpu", "cuda")  # OpenCL would take 20 s to build its kernels
def test_the_example_trains_one_model_and_reports_once(run, tmp_path, device):
    digits = load_digits()
    for kind, data in (("images", digits.images * 15), ("labels", digits.target)):
        for name, part in (("train", data[:135]), ("test", data[135:167])):
            header = bytes([0, 0, 8, part.ndim]) + np.array(part.shape, ">u4").tobytes()
            (tmp_path / f"{name}-{kind}").write_bytes(header + part.astype(np.uint8).tobytes())
    options = ["--data", str(tmp_path), "--epochs", "1", "--batch-size", "32"]
    options += ["--device", device.kind, "--plot", str(tmp_path / "loss.png"), "--save"]

    output = run(*mpiexec(2), sys.executable, train_images.__file__, *options, "shared")
    assert output.count("test accuracy") == output.count("plotted") == 1
    train_images.main([*options, str(tmp_path / "alone")])
    shared, alone = (xt.load(tmp_path / name, device="cpu") for name in ("shared", "alone"))
    # Adam makes a full step of a gradient that is all rounding, so single weights may differ.
    for path, x in shared.items():
        assert float(abs(x - alone[path]).mean()) < 1e-5, path


def test_one_process_is_a_job_of_one_rank(device):
    assert (distributed.rank(), distributed.size(), distributed.device()) == (0, 1, device)
    x = xt.asarray([1.0, 2.0])
    mean = distributed.average({"x": x, "more": (2, None)}, weight=3)
    x[...] = 0
    distributed.broadcast([x, nn.Dense(1, 1)])
    assert (mean["x"].tolist(), mean["more"], x.tolist()) == ([1, 2], (2, None), [0, 0])


@on_cpu
def test_the_ranks_of_a_machine_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(_world, "count_devices", lambda kind: 2)
    monkeypatch.setattr(_world, "Device", str)
    for local_rank, wanted in enumerate(["cuda:0", "cuda:1", "cuda:0"]):
        monkeypatch.setenv("MPI_LOCALRANKID", str(local_rank))
        assert distributed.device("cuda") == wanted


@on_cpu
def test_bad_arguments():
    with pytest.raises(TypeError, match=r"\['model'\] is a Dense.*parameters\(\)"):
        distributed.average({"model": nn.Dense(1, 1)})
    with pytest.raises(ValueError, match="finite and not negative"):
        distributed.average(1.0, weight=-1)
    with pytest.raises(TypeError, match=r"\['epoch'\] is of type int"):
        distributed.broadcast({"epoch": 3})
    with pytest.raises(ValueError, match="no rank 1 among 1"):
        distributed.broadcast([], root=1)
    with pytest.raises(ValueError, match="not 'cuda:1'"):
        distributed.device("cuda:1")
