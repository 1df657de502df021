"""However the ranks are started, they are one job, or else an error says why not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from xtensor.distributed import _world

pytestmark = pytest.mark.devices("cpu")
REPORT = "import os, xtensor.distributed as d; os.write(1, b'%d/%d ' % (d.rank(), d.size()))"
STEP = {
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "2",
    "SLURM_STEP_TASKS_PER_NODE": "2(x3),1",
}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{name}": value
    for name, value in {"SIZE": "4", "RANK": "3", "LOCAL_RANK": "0", "LOCAL_SIZE": "1"}.items()
}
HYDRA = {"MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}
PRTERUN = {"PMIX_RANK": "1", "PMIX_NAMESPACE": "prterun-node-1@1"}
# name: (variables, (size, rank, local rank, local size))
LAUNCHES = {
    "none": ({}, (1, 0, None, 1)),
    "sbatch": ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, (1, 0, None, 1)),
    "srun": (STEP, (7, 5, 1, 2)),
    "srun, last node": (STEP | {"SLURM_NODEID": "3", "SLURM_LOCALID": "0"}, (7, 5, 0, 1)),
    "srun --mpi=pmi2": (STEP | {"PMI_SIZE": "7", "PMI_RANK": "5"}, (7, 5, 1, 2)),
    "srun --mpi=pmix": (STEP | PRTERUN | {"PMIX_NAMESPACE": "slurm.pmix.9.0"}, (7, 5, 1, 2)),
    "Open MPI": (OPEN_MPI | PRTERUN, (4, 3, 0, 1)),
    "Open MPI in a step": (STEP | {"PMI_SIZE": "1"} | OPEN_MPI, (4, 3, 0, 1)),
    "prterun in a step": (STEP | PRTERUN, (None, 1, None, 1)),
    "MPICH in a step": (STEP | HYDRA | {"PMI_SIZE": "6", "PMI_RANK": "5"}, (6, 5, 2, 3)),
    "a port in a step": (STEP | HYDRA | {"PMI_PORT": "node:1", "PMI_ID": "5"}, (None, 5, 2, 3)),
    "gforker": ({"PMI_SIZE": "2", "PMI_RANK": "1"}, (2, 1, None, 1)),
}


def run(*launcher, cwd=None, **variables):
    if launcher:
        folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        launcher = shutil.which(launcher[0], path=folders), *launcher[1:]
    command, env = [*launcher, sys.executable, "-c", REPORT], os.environ | variables
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=240)


@pytest.mark.parametrize("name", LAUNCHES)
def test_what_each_launcher_tells(name, monkeypatch):
    variables, wanted = LAUNCHES[name]
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", variables)
        launch = _world._launch()
    assert launch == wanted


@pytest.mark.parametrize("ranks", [1, 2])
def test_ranks_find_each_other_through_a_port(ranks):
    done = run("mpiexec", "-pmi-port", "-n", str(ranks), SLURM_STEP_NUM_TASKS="1")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == [f"{rank}/{ranks}" for rank in range(ranks)]


def test_ranks_behind_a_port_need_mpi4py(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('not installed')")
    done = run("mpiexec", "-pmi-port", "-n", "2", cwd=tmp_path)
    assert done.returncode and "install xtensor[mpi]" in done.stderr


@pytest.mark.parametrize("name", ["srun", "Open MPI", "prterun in a step"])
def test_a_launcher_that_mpi_does_not_know_is_an_error(name, tmp_path):
    (tmp_path / "mpi4py.py").write_text(
        "from unittest.mock import MagicMock\n"
        "MPI = MagicMock(**{'COMM_WORLD.Get_size.return_value': 1})"
    )
    done = run(cwd=tmp_path, **LAUNCHES[name][0])
    assert done.returncode and "MPI sees only this one" in done.stderr
