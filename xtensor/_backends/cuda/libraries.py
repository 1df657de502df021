"""NVIDIA's libraries, each loaded at its first use. Our own kernels stand in for a missing one."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from xtensor._backends.cuda.runtime import CudaRuntime

if TYPE_CHECKING:
    from xtensor._backends.cuda.attention import Attention
    from xtensor._backends.cuda.convolution import Convolutions
    from xtensor._backends.cuda.cublas import Cublas
    from xtensor._backends.cuda.cufft import Cufft

R = TypeVar("R")
_loading = threading.RLock()


def _optional(load: Callable[[CudaRuntime], R], name: str) -> Callable[[CudaRuntime], R | None]:
    @functools.cache
    def once(runtime: CudaRuntime) -> R | None:
        try:
            return load(runtime)
        except (ImportError, OSError, RuntimeError) as error:
            warnings.warn(
                f"{name} cannot be loaded ({error}), so cuda uses xtensor's own kernels in its "
                "place, which can be slower; install xtensor[cuda12] or xtensor[cuda13]",
                stacklevel=2,
            )
            return None

    def library(runtime: CudaRuntime) -> R | None:
        with _loading:
            return once(runtime)

    return library


def _cublas(runtime: CudaRuntime) -> "Cublas":
    from xtensor._backends.cuda.cublas import Cublas

    return Cublas(runtime)


def _cudnn(runtime: CudaRuntime) -> "tuple[Convolutions, Attention]":
    from xtensor._backends.cuda import attention, convolution, dnn

    library = dnn.Cudnn(runtime)
    return convolution.Convolutions(library), attention.Attention(library)


def _cufft(runtime: CudaRuntime) -> "Cufft":
    from xtensor._backends.cuda.cufft import Cufft

    return Cufft(runtime)


cublas = _optional(_cublas, "cuBLAS")
cudnn = _optional(_cudnn, "cuDNN")
cufft = _optional(_cufft, "cuFFT")
