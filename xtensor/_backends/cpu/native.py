"""C for the host: built by the system's compiler, loaded, and shared out among threads."""

import _ctypes
import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import warnings
import weakref
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, TemporaryFile

from xtensor._backends.cpu import parallel
from xtensor._backends.kernels import cache, source
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.errors import DeviceError

# None of these changes a result: NaN, infinities and subnormals stay as IEEE 754 has them.
_FLAGS = (
    *("-std=gnu11", "-O2", "-march=native", "-fopenmp-simd", "-w", "-fPIC", "-fwrapv"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-strict-aliasing"),
)
# Waking a thread takes about as long as this many additions.
_WORK_FOR_A_THREAD = 1 << 18


def _compiler(*arguments: str, text: str) -> str:
    """Through files: a child that another thread forks would hold a pipe open while it lives."""
    with TemporaryFile("w+") as given, TemporaryFile("w+") as said, TemporaryFile("w+") as errors:
        given.write(text)
        given.seek(0)
        try:
            name, *own = shlex.split(os.environ.get("CC") or "cc")
            command = [shutil.which(name) or name, *own, *_FLAGS, "-xc", "-", *arguments]
            # With a whole path, and no files to close, Python makes no pipe of its own either.
            subprocess.run(
                command, stdin=given, stdout=said, stderr=errors, close_fds=False, check=True
            )
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            errors.seek(0)
            raise DeviceError(
                f"there is no working C compiler ({errors.read().strip() or error}); install gcc "
                "or clang, or name one in CC"
            ) from None
        said.seek(0)
        return said.read()


@functools.cache
def _target() -> str:
    """The compiler's own macros, which name its version and this processor's instructions."""
    return "".join(sorted(_compiler("-E", "-dM", text="#include <math.h>\n").splitlines()))


@functools.cache
def limits() -> Limits | None:
    """What kernels for this machine depend on; None, with one warning, if none can be built."""
    try:
        _threads()
    except DeviceError as error:
        message = f"xt.compile replays through NumPy on cpu, without fusion, since {error}"
        warnings.warn(message, stacklevel=2)
        return None
    return Limits("c", False, 1, parallel.cores(), 0)


def vector_bytes() -> int:
    """The width of this processor's vector registers."""
    return 64 if "__AVX512F__" in _target() else 32 if "__AVX__" in _target() else 16


def _tuning_flags() -> list[str]:
    wide = ["-mprefer-vector-width=512"] if vector_bytes() == 64 else []
    # GCC's partial redundancy elimination leaves addresses that its vectoriser cannot follow.
    return wide if "__clang__" in _target() else [*wide, "-fno-tree-pre", "-fno-use-linker-plugin"]


def _build(text: str) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        # Linking the C library would take a third of the time, and the process has it already.
        libraries = ["-lpthread"] if "pthread" in text else ["-nostdlib", "-lm", "-lgcc"]
        _compiler(*_tuning_flags(), "-pipe", "-shared", "-o", str(path), *libraries, text=text)
        return path.read_bytes()


def _load(text: str) -> ctypes.CDLL:
    try:
        key = f"{_FLAGS} {_tuning_flags()}\n{_target()}\n{text}"
        binary = cache.cached(key, lambda: _build(text))
        with NamedTemporaryFile(suffix=".so") as file:
            file.write(binary)
            file.flush()
            return ctypes.CDLL(file.name)
    except OSError as error:
        raise DeviceError(
            f"a kernel for cpu cannot be built or loaded ({error}); set TMPDIR to a folder that "
            "has room and may hold programs"
        ) from None


@functools.cache
def _threads() -> ctypes.CDLL:
    library = _load(source.template("threads.c"))
    library.run.argtypes = (ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_int64] * 2, ctypes.c_int)
    library.repeat.argtypes, library.repeat.restype = [ctypes.c_int64] * 7, ctypes.c_int64
    return library


class Function:
    """The function `run(pointers, first, last)` of a C source."""

    def __init__(self, text: str) -> None:
        library = _load(text)
        self._run = library.run
        self._run.argtypes = (ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False

    @property
    def address(self) -> int:
        """Where C finds it."""
        return ctypes.cast(self._run, ctypes.c_void_p).value or 0

    def __call__(self, pointers: bytes, units: int, work: int, cores: int) -> None:
        """Do all `units`, which together cost about `work` additions."""
        if chunk := chunk_size(units, work, cores):
            _threads().run(self._run, pointers, units, chunk, cores)
        else:
            self._run(pointers, 0, units)


def chunk_size(units: int, work: int, cores: int) -> int:
    """How many units a thread takes at a time; 0 if one thread does them all."""
    if cores == 1 or work < 2 * _WORK_FOR_A_THREAD:
        return 0
    return -(-units // min(8 * cores, 2 * work // _WORK_FOR_A_THREAD))


def repeat(*numbers: int) -> int:
    """The function of that name in `threads.c`."""
    return int(_threads().repeat(*numbers))


function = functools.lru_cache(maxsize=cache.LOADED_KERNELS)(Function)
