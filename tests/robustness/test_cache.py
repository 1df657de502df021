"""The kernel cache is private and bounded, and whatever befalls it only costs time."""

import os
import stat
import threading
import time

import numpy as np
import pytest
from robustness.helpers import in_threads, python
from support import arr, check

import xtensor as xt
from xtensor._backends.cpu import native
from xtensor._backends.kernels import cache

on_one_device = pytest.mark.devices("cpu")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XTENSOR_CACHE", str(tmp_path / "cache"))
    return cache.directory()


@pytest.fixture
def compute(device, own_kernels):
    """Runs a kernel, as a process would that has not loaded it yet."""
    x = arr([1, 2, 3], "int32")
    xt.compile(xt.negative)(x)
    loaded = native.function if device.kind == "cpu" else device._backend.runtime._programs

    def run(function=lambda x: x * 7919 + 1):
        loaded.cache_clear()
        check(xt.compile(function)(x), function(np.array([1, 2, 3])))

    return run


def entries(folder):
    return {path: path.stat().st_ino for path in folder.iterdir()}


def test_a_kernel_is_built_once_for_each_source(compute, folder):
    compute()
    before = entries(folder)
    compute()
    assert entries(folder) == before
    compute(lambda x: x * 7919 + 2)
    assert len(entries(folder)) == len(before) + 1


def test_another_device_or_driver_builds_anew(compute, folder, device, monkeypatch):
    compute()
    before = len(entries(folder))
    if device.kind == "cpu":
        another = f"{native._target()} another"
        monkeypatch.setattr(native, "_target", lambda: another)
    elif device.kind == "opencl":
        runtime = device._backend.runtime
        assert runtime.cl_device.name in runtime.identity
        assert runtime.cl_device.driver_version in runtime.identity
        monkeypatch.setattr(runtime, "identity", "another")
    else:
        monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: (0, 99, 0))
    compute()
    assert len(entries(folder)) == before + 1


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:99] + bytes(len(b) - 99)]
)
def test_a_damaged_entry_is_replaced(damage, compute, folder):
    compute()
    before = set(folder.iterdir())
    compute(lambda x: x * 7919 + 2)
    (path,) = set(folder.iterdir()) - before
    path.write_bytes(damage(path.read_bytes()))
    compute(lambda x: x * 7919 + 2)
    assert cache._read(path)


@pytest.mark.devices("opencl")
def test_a_binary_that_the_driver_refuses(compute, folder):
    compute()
    for path in entries(folder):
        cache._write(path, b"from another driver" * 10)
    compute()


@pytest.mark.devices("opencl")
def test_a_binary_without_its_bitcode_never_reaches_pocl(folder, tmp_path):
    """PoCL gives such a binary while another process replaces that file, and aborts over it."""
    code = "print(int(-xt.asarray(3)))"
    assert python(code).stdout == "-3\n"
    for path in folder.iterdir():
        cache._write(path, cache._read(path).replace(b"BC\xc0\xde", bytes(4)))
    assert python(code, POCL_CACHE_DIR=tmp_path / "pocl").stdout == "-3\n"


@on_one_device
def test_processes_that_want_an_entry_at_once_build_it_once():
    """Two builds of one source remove each other's files in PoCL's own cache."""
    code = """
    import multiprocessing, os, time
    from xtensor._backends.kernels import cache

    def build():
        time.sleep(0.2)
        return str(os.getpid()).encode()

    def want():
        start.wait()
        answers.put(cache.cached("key", build))

    forks = multiprocessing.get_context("fork")
    start, answers = forks.Barrier(4), forks.SimpleQueue()
    for _ in range(4):
        forks.Process(target=want).start()
    print(len({answers.get() for _ in range(4)}))
    """
    assert python(code).stdout == "1\n"


@on_one_device
def test_threads_that_want_an_entry_at_once_build_it_once(folder):
    def work(number):
        return cache.cached("key", lambda: time.sleep(0.1) or bytes([number]))

    assert len(set(in_threads(work))) == len(entries(folder)) == 1


@on_one_device
def test_a_builder_that_fails_or_is_killed_keeps_nobody_waiting(monkeypatch):
    def fail():
        raise OSError("no compiler")

    with pytest.raises(OSError, match="no compiler"):
        cache.cached("failed", fail)
    code = """
    import os
    from xtensor._backends.kernels import cache

    cache.cached("killed", lambda: os._exit(0))
    """
    python(code)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    for key in ("failed", "killed"):
        assert cache.cached(key, lambda: b"ours") == b"ours"


@on_one_device
def test_a_child_does_not_keep_the_claim_of_a_parent_that_has_ended():
    code = """
    import os, threading, time
    from xtensor._backends.kernels import cache

    started, (ended, alive) = threading.Event(), os.pipe()
    build = lambda: started.set() or time.sleep(100)
    threading.Thread(target=cache.cached, args=("key", build), daemon=True).start()
    started.wait()
    if os.fork():
        os._exit(0)
    os.close(alive)
    os.read(ended, 1)
    time.sleep = None  # so that it cannot wait
    print(cache.cached("key", lambda: b"ours"))
    """
    assert python(code).stdout == "b'ours'\n"


@on_one_device
def test_a_build_opens_no_pipe_for_a_forked_child_to_hold(compute, monkeypatch):
    monkeypatch.setattr(os, "pipe", lambda: pytest.fail("a pipe"))
    compute(lambda x: x * 7919 + 3)


@on_one_device
def test_a_builder_that_is_stopped_is_not_awaited_for_ever(monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 0.1)
    started, resumed = threading.Event(), threading.Event()

    def stopped():
        started.set()
        resumed.wait(60)
        return b"late"

    other = threading.Thread(target=cache.cached, args=("key", stopped))
    other.start()
    started.wait()
    assert cache.cached("key", lambda: b"ours") == b"ours"
    resumed.set()
    other.join()


def test_a_folder_that_cannot_be_written(tmp_path):
    """The drivers' own caches are there too. Not even root can make a folder in a file."""
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"
    code = "print(int(xt.sum(xt.compile(lambda x: x * x)(xt.arange(4)))))"
    assert python(code, XTENSOR_CACHE="", HOME=home, XDG_CACHE_HOME=home).stdout == "14\n"


@on_one_device
def test_a_full_disk(folder):
    code = """
    import resource
    from xtensor._backends.kernels import cache

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    print(len(cache.cached("key", lambda: bytes(1000))))
    """
    assert python(code, PYTHONDONTWRITEBYTECODE=1).stdout == "1000\n"
    assert not entries(folder)


@on_one_device
def test_writers_readers_and_trimming_at_once(folder):
    def work(number):
        for turn in range(60):
            content = bytes([turn % 5]) * 100_000
            assert cache.cached(str(turn % 5), content.__bytes__) == content
            if turn % 8 == number:
                cache.trim(folder, 150_000)

    in_threads(work)
    assert len(entries(folder)) <= 5


@on_one_device
def test_it_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 20_000)
    cache.cached("favourite", lambda: b"first")
    for number in range(600):
        cache.cached(str(number), lambda: bytes(1000))
        assert cache.cached("favourite", lambda: b"again") == b"first"
    assert len(entries(folder)) < 150  # it is trimmed after one write in sixteen


@on_one_device
def test_it_is_private(folder):
    mask = os.umask(0)
    try:
        cache.cached("key", lambda: b"ours")
    finally:
        os.umask(mask)
    (path,) = entries(folder)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, path)] == [0o700, 0o600]
    assert cache.cached("key", lambda: b"built") == b"ours"
    for exposed in (path, folder):
        exposed.chmod(0o777)
        assert cache.cached("key", exposed.name.encode) == exposed.name.encode()


@on_one_device
def test_another_users_entries_are_ignored(monkeypatch):
    cache.cached("key", lambda: b"theirs")
    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    assert cache.cached("key", lambda: b"ours") == b"ours"


def test_no_text_of_a_users_reaches_a_kernel(compute, monkeypatch):
    text, keys, cached = 'zebra */ "; $(zebra) `zebra`\n#error', [], cache.cached
    monkeypatch.setattr(cache, "cached", lambda key, build: keys.append(key) or cached(key, build))

    class Loud(float):
        __repr__ = __str__ = hex = lambda self: text

    class Louder(int):
        __repr__ = __str__ = __format__ = lambda self, *_: text

    def zebra(zebras, label):
        x = zebras[label]
        return {label: xt.roll(x, Louder(1)) * Loud(3) + Louder(7919) + xt.sum(x, axis=Louder(0))}

    zebra.__name__ = zebra.__qualname__ = text
    for function in (zebra, xt.compile(zebra)):
        check(function({text: arr([1, 2], "float32")}, text)[text], [7928, 7925])
    assert keys
    assert not [key for key in keys if "zebra" in key]
