"""CUDA C to machine code. This needs no GPU."""

from typing import Any

from cuda.bindings import nvrtc

from xtensor._backends.kernels import cache
from xtensor._core.errors import DeviceError


def _checked(outcome: tuple[Any, ...]) -> Any:
    status, *results = outcome
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(f"NVRTC failed with {status.name}; reinstall xtensor's cuda extra")
    return results[0] if len(results) == 1 else results


def build(source: str, architecture: str) -> bytes:
    """The cubin of `source` for an architecture such as "90"."""
    # Contraction would let two kernels disagree about one expression.
    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--fmad=false", b"-w"]
    version = _checked(nvrtc.nvrtcVersion())
    return cache.cached(f"NVRTC {version} {options}\n{source}", lambda: _compile(source, options))


def _compile(source: str, options: list[bytes]) -> bytes:
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise DeviceError(f"NVRTC cannot build a kernel: {log[:-1].decode(errors='replace')}")
        cubin = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)
