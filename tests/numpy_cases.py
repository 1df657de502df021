"""Calls of NumPy's functions, as source. Between them they use each argument of each mapped one."""

import numpy as np

_rng = np.random.default_rng(0)
_square = _rng.normal(size=(3, 3))
DATA = {
    "a": _rng.uniform(0.2, 0.9, (3, 4)),
    "b": _rng.normal(size=(3, 4)),
    "c": _rng.normal(size=(2, 3, 4)),
    "v": _rng.normal(size=4),
    "w": _rng.uniform(0.5, 2, 4),
    "u": _rng.normal(size=3),
    "t": np.cumsum(_rng.uniform(0.2, 1, 7)),
    "y": _rng.normal(size=7),
    "g": _square,
    "s": _square @ _square.T + np.eye(3),
    "n": np.where(np.eye(3, 4) > 0, np.nan, _rng.normal(size=(3, 4))),
    "z": _rng.normal(size=(3, 4)) + 1j * _rng.normal(size=(3, 4)),
    "i": np.array([[3, 1, 2, 1], [2, 3, 3, 1], [1, 1, 2, 3]]),
    "k": np.array([2, 0, 2, 1]),
    "m": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
}

# `{f}` stands for each of the names. `new(shape)` is zeros, beside the other arrays.
_CASES = {
    "sum prod nansum nanprod": "a | i | n, 0 | a, 1, np.float32, keepdims=True | i, 0, out=new(4)"
    " | a, (0, 1), initial=2, where=m | m, 1 | a, axis=None, dtype=None, out=None",
    "max min amax amin nanmax nanmin": "b | n, 1 | i, 0, new(4) | b, 1, keepdims=True"
    " | b, 0, initial=0.1, where=m | a[:0], 0, initial=2",
    "all any": "m | b, 0, keepdims=True | m, 1, where=b > 0 | m, 0, new(4, bool)",
    "mean nanmean": "i | n, 1, keepdims=True | a, 0, np.float32 | n, 0, where=m | a, 0, out=new(4)"
    " | z, 1",
    "var std nanvar nanstd": "i | n, 1, ddof=1, keepdims=True | a, 0, np.float32 | z, 1"
    " | b, 1, where=m, correction=1 | a, 0, out=new(4) | a, 1, mean=b[:, :1] | a, 0, ddof=3",
    "ptp": "b | b, 1, keepdims=True | b, 0, new(4)",
    "argmax argmin nanargmax nanargmin": "n | b, 1, keepdims=True | b, 0, new(4, int)",
    "count_nonzero": "m | m, 1, keepdims=True",
    "cumsum cumprod nancumsum nancumprod": "a | n, 1 | i, 0, np.float32 | a, 0, out=new((3, 4))",
    "cumulative_sum cumulative_prod": "v | i, axis=1, dtype=float, include_initial=True"
    " | v, out=new(4)",
    "median nanmedian": "i | n, 1, keepdims=True | b, 0, new(4), True",
    "quantile nanquantile": "b, 0.3 | n, [0.2, 0.7], 1, keepdims=True | b, 0.4, 0, new(4), True"
    " | b, 0.4, method='lower'",
    "percentile nanpercentile": "b, 30 | n, [20, 70], 1, keepdims=True | b, 40, 0, new(4), True"
    " | i, k * 10, method='nearest'",
    "average": "i | b, 1, w, True | b, weights=a, keepdims=True | c, (2, 1), a.T"
    " | b, 0, None, True",
    "cov": "b | v | v, w | b, a, False | b, bias=True | b, ddof=2, dtype=np.float32 | z"
    " | b, fweights=k + 1, aweights=w | i, aweights=w | v[None], rowvar=False, ddof=0",
    "corrcoef": "b | v, w | b, rowvar=False, dtype=np.float32 | z | v",
    "histogram": "b | b, 3, (-1, 1) | b, [-1, 0, 0.5, 3], density=True | i, 2 | y, t - 2"
    " | b, 4, (-3, 3), weights=a | a[:0] | i * 0, 3 | n, 2, (-1, 1)",
    "digitize": "b, t - 2 | i, [3, 2, 1], True | i, [1, 2, 3], right=True | n, [1, 0]",
    "bincount": "k | k, w, 5",
    "diff": "b | b, 2, 0 | v, 0, prepend=1 | v, prepend=0, append=w | m",
    "gradient": "b | y, t | y, 0.5, edge_order=2 | y, t, edge_order=2 | i, 2, w.cumsum()"
    " | c, 2.0, axis=(1, 2) | n, np.arange(4), axis=1",
    "trapezoid": "b | y, t | b, dx=0.5, axis=0 | b, a, axis=0 | b, u, axis=0 | i",
    "interp": "b * 3, t, y | b * 4, t, y, -9, 9 | b * 9, t, y, period=5 | 1.5, t, y"
    " | n, t, y * 1j | i, [1, 2, 2, 3], [0, np.inf, 1, 5] | v, t[:1], y[:1]",
    "polyval": "v, b | [1, 2, 3], i | k, 2.0",
    "convolve correlate": "y, v | v, y, 'same' | y, v, 'same' | z[0], z[1, :3], 'full' | v, y",
    "real imag": "z | b | i",
    "sinc": "b | i",
    "angle": "z | b | z, True",
    "i0": "b",
    "isposinf isneginf": "1 / (i - 1) * b | b, new((3, 4), bool)",
    "round around": "b * 9 | b, 2 | i * 17, -1 | z, 1 | b, 1, new((3, 4))",
    "clip": "b, -0.5, 0.5 | b, None, a | b, min=0 | i, max=1.5 | b, 0, 1, new((3, 4))"
    " | b, 0, 1, dtype=np.float32 | a.astype(np.float32), b, None",
    "nan_to_num": "n | n / (i - 1), True, 1.0, 2.0, 3.0 | n * 1, copy=False",
    "isclose allclose": "a, a | a, b, 0.5, 0.5 | n, n, equal_nan=True | v, [1, 2, 3, 4]",
    "array_equal": "a, a | a, v | n, n | n, n, True",
    "select": "[m, b > 0], [a, 2] | [m], [i], 0.5",
    "where": "m | m, a, 0 | m, 1, 2.5 | b, i, [1, 2, 3, 4]",
    "array": "[1, 2], like=a | v, np.float32, copy=True, order='C', subok=False, ndmin=2, like=a",
    "asarray asanyarray": "[1, 2], like=a | v, np.float32, 'C', copy=True, like=a",
    "zeros ones": "3, like=a | (2, 3), int, 'C', like=a",
    "empty": "0, int, 'C', like=a",
    "full": "3, 2, like=a | (2, 4), v, np.float32, 'C', like=a",
    "arange": "4, like=a | 1, 3, 0.5, like=a | start=1, stop=7, step=2, dtype=float, like=a",
    "eye": "2, like=a | 2, 3, 1, int, 'C', like=a",
    "identity": "2, int, like=a",
    "zeros_like ones_like": "i | a, bool, 'K', True, (2, 5)",
    "empty_like": "a, int, 'K', True, (0, 5)",
    "full_like": "i, 2.5 | a, v | a, 3, int, 'K', True, 2",
    "copy": "b.T | b, 'C', True",
    "astype": "b, np.float32, copy=False",
    "linspace": "v[0], v[1] | 0, w, 3, False, True | v, w, 4, axis=1 | v[0], 9, 4, dtype=int",
    "meshgrid": "v, u | v, u, k, indexing='ij', copy=False | v, u, sparse=True",
    "reshape": "b, -1 | b, (2, 6), 'F' | b.T, (6, 2), copy=True",
    "ravel": "b.T | b, 'F' | b, 'K'",
    "transpose": "c | c, (1, 0, 2)",
    "matrix_transpose linalg.matrix_transpose fliplr flipud": "c",
    "swapaxes moveaxis": "c, 0, -1",
    "squeeze": "c[:1, :1] | c[:1, :1], 1",
    "expand_dims": "b, (0, 2)",
    "atleast_1d atleast_2d atleast_3d": "v[0] | v | b | c | v, 2.0",
    "broadcast_arrays": "v, b, 1",
    "broadcast_to": "v, (2, 4), False",
    "flip": "c | c, 1",
    "rot90": "b | c, -1, (2, 1) | b, 2",
    "roll": "b, 1 | c, (1, 2), (1, 2)",
    "lib.stride_tricks.sliding_window_view": "y, 3 | c, (2, 2), (1, 2) | b, 2, 1",
    "concatenate": "[a, i] | (a, b), None | [a, b], 1, dtype=np.float32 | [v, [1, 2]]"
    " | [v, w], out=new(8) | [a, b], dtype=int, casting='unsafe'",
    "stack": "[a, i], -1 | [v, w], out=new((2, 4)) | [a, b], dtype=int, casting='unsafe' | b",
    "hstack vstack": "[a, b] | [v, w] | [v[0], 1] | [a, b], dtype=int, casting='unsafe'",
    "dstack column_stack": "[a, b] | [v, w]",
    "append": "a, 1 | a, b, 0",
    "delete": "b, 1 | b, [0, 2], 1 | b, slice(2), 0 | y, k",
    "split array_split": "b, 2, 1 | y, [1, 4]",
    "hsplit vsplit": "c.mT[:, :2], 2",
    "unstack": "b, axis=1",
    "tile": "v, 2 | b, (2, 1, 2)",
    "repeat": "b, 2 | b, k, 1",
    "pad": "b, 1 | b, ((1, 0), (2, 1)), 'reflect' | v, 2, constant_values=(1, 2)",
    "take": "b, k | b, [0, 1], 1 | v, i * 3, mode='wrap' | v, k - 1, out=new(4), mode='clip'",
    "take_along_axis": "b, i, 1 | b, k, None",
    "put_along_axis": "o := b * 1, i[:, :1], 9.0, 1 | o := b * 1, k[1:], u, None",
    "put": "o := b * 1, k[1:], v[:2] | o := b * 1, [20], 1, 'clip'",
    "putmask": "o := b * 1, m, y",
    "copyto": "o := b * 1, v | o := i * 1, a * 9, 'unsafe', m | o := b * 1, 2",
    "fill_diagonal": "o := b * 1, 2 | o := b * 1, v[:2], True",
    "diag": "v | b, 1",
    "diagonal": "b | c, 1, 2, 1",
    "tril triu": "b | v, -1 | c, 1",
    "nonzero argwhere flatnonzero": "m | k",
    "unravel_index": "i * 3, (3, 4) | k * 5, (3, 4), 'F'",
    "sort argsort": "b | n, None, 'stable', None | i, 0, stable=True",
    "partition argpartition": "b, (0, 1, 2), 0, 'introselect'",
    "searchsorted": "t, b | k, 2, 'right', np.argsort(k)",
    "isin": "i, k | i, [1, 3], False, True, kind='sort'",
    "unique": "i | n, True, True, True | n, equal_nan=False | k, return_counts=True, axis=0",
    "unique_all unique_counts unique_inverse": "b",
    "unique_values": "b",
    "dot": "b, v | v, w | c, c.mT | 2, b | b, a.T, new((3, 3)) | i, k",
    "outer": "b, v | v, u, new((4, 3))",
    "kron": "b, g | v, i",
    "inner": "b, c | v, 2",
    "vdot": "z, b | v, w",
    "tensordot": "c, b | c, b, (1, 0)",
    "linalg.tensordot": "c, b, axes=2",
    "cross": "u, g | b, a, axis=0 | b, g[0], 0, 0, 0",
    "einsum": "'ij,kj', a, b | 'ii->i', g | 'i,i', v, w, dtype=np.float32, casting='same_kind'"
    " | b, [0, 1], v, [1], optimize=True | 'ij->j', b, out=new(4) | 'i,i', v, [1, 2, 3, 4]",
    "trace": "b | c, 1, 1, 2, np.float32 | c, out=new(4)",
    "linalg.inv linalg.det linalg.slogdet linalg.svdvals": "g",
    "linalg.solve": "g, u | g, b",
    "linalg.cholesky": "s | s, upper=True",
    "linalg.matrix_power": "g, -2",
    "linalg.matmul": "g, b",
    "linalg.outer": "u, v",
    "linalg.cross linalg.vecdot": "g, s, axis=0",
    "linalg.diagonal": "c, offset=1",
    "linalg.trace": "c, offset=1, dtype=np.float32",
    "linalg.vector_norm": "b | b, axis=1, keepdims=True, ord=1",
    "linalg.matrix_norm": "b | c, keepdims=True, ord=1",
    "linalg.norm": "b | c, 1, 2, True",
    "linalg.cond": "g | g, 1",
    "linalg.eigvalsh": "g | g, 'U'",
    "linalg.svd": "b, compute_uv=False | g, False, False, True",
    "linalg.pinv": "b | b, 0.5 | g, hermitian=True | b, rtol=0.5",
    "linalg.matrix_rank": "b | b, 1.5 | g, hermitian=True | b, rtol=0.5 | v",
    "linalg.lstsq": "b.T, v | b, g | b.T, a.T, 0.9",
    "fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft": "b | b, 6, 0, 'ortho'"
    " | v[:2], 2, out=np.{f}(v[:2], 2) * 0",
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2": "c"
    " | c, (2, 4), (0, 2), 'forward' | c, axes=None",
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.fft2 fft.rfft2": "g[:2, :2],"
    " out=np.{f}(g[:2, :2]) * 0",
    "fft.fftshift fft.ifftshift": "b | b, 0",
}
_WHOLE = """
    abs(np.linalg.eigh(g)[1]) | np.linalg.eigh(g, 'U')[0] | np.sort(np.linalg.eigvals(s).real)
    np.sort(abs(np.linalg.eigvals(g))) | np.sort(np.linalg.eig(s).eigenvalues.real)
    abs(np.linalg.qr(b.T).Q) | abs(np.linalg.qr(b, 'r')) | abs(np.linalg.svd(b, False).Vh)
    np.add(a, b, out=new((3, 4))) | np.add(v, 1, new((3, 4)), where=m) | np.exp(i, dtype=np.float32)
    np.divide(a, b * m, out=new((3, 4)), where=m) | np.add(a, b, dtype=int, casting='unsafe')
    np.multiply(a, 9, out=new((3, 4), int), casting='unsafe') | np.sin(1, out=new(2))
    np.maximum(b, [0, 1, 0, 1], order='K', subok=True) | np.divmod(a, w, out=(new((3, 4)), None))
    np.matmul(b, v, out=new(3)) | np.vecdot(a, b, axis=0) | np.matvec(b, v) | np.vecmat(u, z)
    np.vecdot(z, b) | np.matmul(g, b) | np.maximum(a.astype(np.float32), np.float64(0.5))
    np.add.reduce(b) | np.add.reduce(i, None, float, None, True, 2, m) | np.maximum.reduce(b, 1)
    np.multiply.reduce(a, (0, 1)) | np.logical_or.reduce(b > 1) | np.logaddexp.reduce(b, 1)
    np.bitwise_xor.reduce(i, None) | np.bitwise_and.reduce(i, 1, where=m) | np.fmax.reduce(n)
    np.hypot.reduce(b, keepdims=True, initial=2) | np.logical_xor.reduce(i, out=new(4, bool))
    np.add.accumulate(i) | np.multiply.accumulate(a, 1, np.float32) | np.maximum.accumulate(y)
    np.logaddexp.accumulate(b, 1, out=new((3, 4))) | np.logical_and.accumulate(m, -1)
    np.subtract.outer(u, b) | np.multiply.outer(v, 2) | np.less.outer(k, v, out=new((4, 4), bool))
    np.add.at(o := u * 1, k, v) | np.add.at(o := b * 1, k, 1) | np.add.at(o := b * 1, (k, k), w)
    np.subtract.at(o := b * 1, (slice(None), k), a) | np.maximum.at(o := u * 1, k, v)
    np.multiply.at(o := b * 1, [0, 0, -1], w) | np.add.at(o := b * 1, m, 2)
    np.logical_or.at(o := m[0].copy(), k, v > 0) | np.add.at(o := i * 1, np.array([1, 1]), k)
    b.transpose() | c.transpose(1, 0, 2) | b.sum(0, np.float32) | b.std(1, ddof=1) | b.dot(v)
    b.mean(where=m) | b.cumsum(1) | b.clip(0, 1) | b.round(1) | b.take(k, 1) | b.argsort()
    c.swapaxes(0, 1) | b.diagonal() | b.trace() | v.repeat(2) | t.searchsorted(w) | a.cumprod()
    (o := b * 1).sort(0) | (o := b * 1).fill(2) | z.conjugate() | b.max(initial=9)
"""


def _source(call):
    """A call that writes in place gives its target `o`."""
    if "o := " not in call:
        return call
    head, target = call.split("o := ")
    if not head.startswith("("):
        target = target.replace(", ", "), ", 1)
        head += "("
    return f"({head}o := {target}, o)[1]"


CASES = [
    _source(f"np.{name}({arguments.replace('{f}', name)})")
    for names, calls in _CASES.items()
    for name in names.split()
    for arguments in calls.split(" | ")
] + [_source(call.strip()) for line in _WHOLE.strip().splitlines() for call in line.split(" | ")]
