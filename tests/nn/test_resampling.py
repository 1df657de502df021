import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from half_support import draw, halves, rounded_once, widened
from support import arr, check
from torch_support import agree, nchw, nhwc, normal

import xtensor as xt
from xtensor import nn

on_cpu = pytest.mark.devices("cpu")
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def resizes_alike(shape, **options):
    mode = options["mode"]
    theirs = options | {"mode": LINEAR[len(shape)] if mode == "linear" else mode}
    agree(
        lambda x: nn.interpolate(x, **options),
        lambda x: nhwc(F.interpolate(nchw(x), **theirs)),
        normal(*shape),
    )


@on_cpu
@pytest.mark.parametrize(
    "target",
    [{"size": n} for n in (1, 3, 5, 10, 13)] + [{"scale_factor": f} for f in (0.4, 1.5, 2, 2.7)],
    ids=str,
)
def test_every_mode_matches_pytorch(target):
    for shape in ((2, 5, 3), (1, 5, 8, 2), (1, 3, 5, 4, 2)):
        for mode in ("nearest", "nearest-exact", "area"):
            resizes_alike(shape, mode=mode, **target)
        for corners in (False, True):
            resizes_alike(shape, mode="linear", align_corners=corners, **target)
    for mode, corners, smooths in itertools.product(("bilinear", "bicubic"), *[(False, True)] * 2):
        resizes_alike((2, 7, 12, 2), mode=mode, align_corners=corners, antialias=smooths, **target)


@on_cpu
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_cells_that_pytorch_does(mode):
    # Exactly on a border PyTorch's kernels disagree. This takes the one for channels last.
    for old, new in itertools.product(range(1, 50), repeat=2):
        x = np.arange(old * 8).reshape(1, 2, old, 4)
        wanted = nhwc(F.interpolate(nchw(torch.tensor(x).float()), (2, new), mode=mode))
        check(nn.interpolate(arr(x), (2, new), mode=mode), wanted)


@pytest.mark.parametrize(
    "options", [{"mode": "nearest"}, {"mode": "bicubic", "antialias": True}], ids=str
)
def test_resizing_on_every_device(options):
    resizes_alike((2, 4, 7, 3), size=(8, 3), **options)


@on_cpu
def test_the_result_is_new_and_an_infinity_stays_where_it_is():
    x = arr([1.0, np.inf, 2.0, 3.0])[None, :, None]
    check(nn.interpolate(x, 7, mode="linear", align_corners=True)[0, 1:5, 0], [np.inf] * 3 + [2])
    check(nn.adaptive_avg_pool1d(x, 3)[0, :, 0], [np.inf, np.inf, 2.5])
    for mode, size in itertools.product(("nearest", "linear", "area"), (4, 8)):
        nn.interpolate(x, size, mode=mode)[...] = 0
    nn.adaptive_max_pool1d(x, 4)[...] = 0
    assert x[0, 0, 0] == 1


@on_cpu
@pytest.mark.parametrize("kind", ["Avg", "Max"])
def test_adaptive_pooling_matches_pytorch(kind):
    for axes, shape, sizes in (
        (1, (2, 10, 3), (1, 4, 5, 7, 13)),
        (2, (2, 6, 7, 2), (1, 3, (4, None), (9, 5))),
    ):
        name = f"Adaptive{kind}Pool{axes}d"
        for size in sizes:
            theirs = getattr(torch.nn, name)(size)
            agree(getattr(nn, name)(size), lambda x, f=theirs: nhwc(f(nchw(x))), normal(*shape))
    layer = getattr(nn, name)((4, 2), data_format="NCHW")
    agree(layer, getattr(torch.nn, name)((4, 2)), normal(2, 3, 6, 7))


@on_cpu
def test_channels_may_come_first():
    options = {"scale_factor": (2, 0.5), "mode": "bilinear"}
    agree(
        lambda x: nn.interpolate(x, data_format="NCHW", **options),
        lambda x: F.interpolate(x, **options),
        normal(2, 3, 4, 6),
    )


@on_cpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": (2, 1, 3), "padding": (1, 0, 2)},
        {"dilation": (2, 1, 2), "padding": "same", "groups": 2},
        {"stride": 2, "padding": 1, "groups": 4, "dilation": (3, 1, 1)},
    ],
    ids=str,
)
@pytest.mark.parametrize("taps", [(3, 1, 3), (1, 3, 1)], ids=str)
def test_conv3d_matches_pytorch(taps, options):
    agree(
        lambda x, w: nn.conv3d(x, w, **options),
        lambda x, w: nhwc(F.conv3d(nchw(x), w.permute(4, 3, 0, 1, 2), **options)),
        normal(2, 6, 4, 5, 4),
        normal(*taps, 4 // options.get("groups", 1), 8),
    )


def test_the_conv3d_layer():
    layer = nn.Conv3d(2, 3, 2, stride=(2, 1, 1), padding=((1, 0), 0, 1), dtype=arr(0.0).dtype)
    w, b = (torch.tensor(xt.to_numpy(x)).double() for x in (layer.weight, layer.bias))

    def theirs(x):
        padded = F.pad(nchw(x), (1, 1, 0, 0, 1, 0))
        return nhwc(F.conv3d(padded, w.permute(4, 3, 0, 1, 2), b, stride=(2, 1, 1)))

    agree(layer, theirs, normal(2, 5, 3, 3, 2))


@on_cpu
def test_normalize_and_cosine_similarity_match_pytorch():
    x = normal(3, 4, 5)
    for p, axis in ((2, -1), (1, 0), (3.5, (1, 2)), (np.inf, 1)):
        agree(
            lambda x, p=p, axis=axis: nn.normalize(x, p=p, axis=axis),
            lambda x, p=p, axis=axis: F.normalize(x, p, axis),
            x,
        )
    agree(lambda x: nn.normalize(x, eps=0.1), lambda x: F.normalize(x, eps=0.1), np.zeros((2, 3)))
    for shape, axis in (((3, 4, 5), -1), ((5,), 1), ((2, 1, 4, 1), -1), ((4, 5), 0)):
        agree(
            lambda a, b, axis=axis: nn.cosine_similarity(a, b, axis=axis),
            lambda a, b, axis=axis: F.cosine_similarity(a, b, axis),
            x,
            normal(*shape, seed=1),
        )
    huge = arr([[3e30, 4e30], [0, 0]], np.float32)
    check(nn.cosine_similarity(huge, arr([1, 0], np.float32)), [0.6, 0], rtol=1e-6)


def convolved(x):
    filters = xt.asarray((normal(2, 2, 1, 1, 2) * 8).round() / 8, dtype=x.dtype, device=x.device)
    return nn.conv3d(x[..., None], filters, padding="same")


FUNCTIONS = {
    "nearest": lambda x: nn.interpolate(x, (8, 3)),
    "bicubic": lambda x: nn.interpolate(x, (6, 3), mode="bicubic"),
    "average": lambda x: nn.adaptive_avg_pool2d(x, (2, 3)),
    "maximum": lambda x: nn.adaptive_max_pool2d(x, (2, 3)),
    "normalize": nn.normalize,
    "cosine": lambda x: nn.cosine_similarity(x, x[0, 0, 0]),
    "conv3d": convolved,
}
each_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


def slopes(f):
    return xt.grad(lambda x: xt.sum(xt.sin(f(x))))


@each_function
def test_compiled_gradients_are_those_of_the_cpu(f):
    x = normal(2, 4, 5, 3).astype(np.float32)
    wanted = slopes(f)(xt.asarray(x, device="cpu"))
    check(xt.compile(slopes(f))(arr(x)), xt.to_numpy(wanted), atol=1e-5)


@on_cpu
@each_function
def test_vmap_and_jvp(f):
    xs, t = arr(normal(3, 2, 4, 5, 3)), arr(normal(2, 4, 5, 3))
    for g in (f, slopes(f)):
        check(xt.vmap(g)(xs), xt.to_numpy(xt.stack([g(x) for x in xs])), atol=1e-12)
    differences = (f(xs[0] + 1e-6 * t) - f(xs[0] - 1e-6 * t)) / 2e-6
    check(xt.jvp(f, (xs[0],), (t,))[1], xt.to_numpy(differences), atol=1e-7)


@on_cpu
@halves
@each_function
def test_halves_are_rounded_once(f, half):
    x = draw(half, 2, 4, 5, 3)
    rounded_once(f(x), f(widened(x)), half)
    assert slopes(f)(x).dtype is half
    with xt.autocast(half):
        assert f(widened(x)).dtype is (half if f is convolved else xt.float32)


@on_cpu
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.interpolate(x), "either size or scale_factor"),
        (lambda x: nn.interpolate(x, 2, scale_factor=2), "either size or scale_factor"),
        (lambda x: nn.interpolate(x, (2, 2, 2)), "size must be an integer of at least 1, or 2"),
        (lambda x: nn.interpolate(x, scale_factor=0.1), r"leaves something of the sizes \(4, 4\)"),
        (lambda x: nn.interpolate(x, scale_factor=np.nan), "scale_factor must"),
        (lambda x: nn.interpolate(x, 2, mode="trilinear"), "needs 3 axes"),
        (lambda x: nn.interpolate(x[0, 0], 2), "needs 1 to 3 axes"),
        (lambda x: nn.interpolate(x, 2, align_corners=True), "do not apply to mode 'nearest'"),
        (lambda x: nn.adaptive_avg_pool2d(x, 0), "output_size must"),
        (lambda x: nn.adaptive_max_pool2d(x[:, :0], 1), "nothing to pool"),
        (lambda x: nn.adaptive_avg_pool1d(x, 1), r"must be \(batch, length, channels\)"),
        (lambda x: nn.conv3d(x, x), r"must be \(N, D, H, W, in\)"),
        (lambda x: nn.Conv3d(3, 1, 2)(x[None]), "conv3d: a window that spans"),
        (lambda x: nn.cosine_similarity(x, x[..., :2]), "cosine_similarity"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(xt.ones((1, 4, 4, 3), dtype=xt.float32))
