import gc
import warnings
import weakref

import numpy as np
import pytest
import torch
from lesser_devices import widest
from support import arr, check
from torch_support import TIGHT, normal

import xtensor as xt
from xtensor import nn
from xtensor.nn import optim

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "momentum": 0.9}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.5, "dampening": 0.3, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.6, "eps": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "centered": True, "momentum": 0.5, "weight_decay": 0.1}),
]


def gradient(x, step):
    return x * x * 0.3 + (x - step % 3)


def paths_agree(name, options, values, *, before_step=None, **tolerance):
    ours, theirs = [nn.Parameter(x) for x in values], [torch.tensor(x) for x in values]
    opt = getattr(optim, name)(ours, **options)
    reference = getattr(torch.optim, name)(theirs, **options)
    for step in range(20):
        if before_step:
            before_step(step, ours, opt, reference)
        for x, tensor in zip(ours, theirs, strict=True):
            tensor.grad = gradient(tensor, step) if x.trainable else None
        reference.step()
        opt.step(ours, [gradient(x, step) for x in ours])
        for x, tensor in zip(ours, theirs, strict=True):
            check(x, tensor.numpy(), **(tolerance or TIGHT))


@pytest.mark.parametrize(("name", "options"), CASES)
def test_twenty_steps_match_pytorch(name, options):
    paths_agree(name, options, [normal(3, 4) / 4, normal(4) / 4])


@pytest.mark.parametrize(("name", "options"), [CASES[3], CASES[4], CASES[9]])
def test_a_weight_that_is_unfrozen_later_starts_at_its_own_first_step(name, options):
    def before_step(step, weights, opt, reference):
        weights[0].trainable = step >= 7
        opt.lr = reference.param_groups[0]["lr"] = 0.02 / (1 + step)

    paths_agree(name, options, [normal(4) / 4, normal(4, seed=1) / 4], before_step=before_step)


def half_frozen(name="AdamW", dtype=np.float32, **options):
    weights = {
        "early": nn.Parameter(arr(normal(4) / 4, dtype)),
        "late": nn.Parameter(arr(normal(4, seed=1) / 4, dtype), trainable=False),
    }
    return weights, getattr(optim, name)(weights, lr=0.05, **options)


def advance(weights, opt):
    opt.step(weights, {path: gradient(x, 1) for path, x in weights.items()})


def train(weights, opt, steps, step=advance):
    for number in steps:
        weights["late"].trainable = number >= 2
        step(weights, opt)


def snapshot(opt):
    return {name: xt.to_numpy(x).copy() for name, x in opt.state().items()}


def test_a_frozen_weight_has_no_state_until_its_first_update():
    weights, opt = half_frozen()
    train(weights, opt, range(2))
    assert {name.split(".")[0] for name in opt.state()} == {"step", "lr", "early"}
    train(weights, opt, [2])
    assert [int(opt.state()[f"{path}.updates"]) for path in weights] == [3, 1]


@pytest.mark.parametrize("is_closed_over", [False, True])
def test_a_compiled_step_makes_the_state_of_each_optimizer_once(is_closed_over):
    wanted, reference = half_frozen()
    train(wanted, reference, range(5))
    pair = []
    compiled = xt.compile(lambda: advance(*pair)) if is_closed_over else xt.compile(advance)
    for _ in range(2):
        pair[:] = half_frozen()
        train(*pair, range(5), (lambda *_: compiled()) if is_closed_over else compiled)
        for name, x in snapshot(reference).items():
            check(pair[1].state()[name], x, rtol=1e-5)
        check(pair[0]["late"], xt.to_numpy(wanted["late"]), rtol=1e-5)


@pytest.mark.devices("cpu")
def test_a_trace_that_computes_nothing_leaves_no_state():
    weights, opt = half_frozen()
    weights["late"].trainable, before = True, snapshot(opt)
    xt.trace(advance, weights, opt)
    with pytest.raises(xt.TraceError):
        xt.compile(lambda: advance(weights, opt) or bool(weights["late"][0]))()
    np.testing.assert_equal(snapshot(opt), before)


@pytest.mark.devices("cpu")
def test_a_loop_refuses_to_make_state():
    (weights, opt), (wanted, reference) = half_frozen(), half_frozen()
    weights["late"].trainable = True

    def loop():
        xt.scan(lambda *_: (advance(weights, opt), None), None, length=3)

    for run in (loop, xt.compile(loop)):
        with pytest.raises(xt.TraceError, match="'late' was unfrozen"):
            run()
    advance(weights, opt)
    loop()
    train(wanted, reference, range(2, 6))
    check(weights["late"], xt.to_numpy(wanted["late"]), rtol=1e-5)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("saved_at", [1, 3])
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize(
    "case",
    [{}, {"dtype": np.complex64}, {"name": "Adagrad", "initial_accumulator_value": 0.5}],
)
def test_a_run_that_unfreezes_resumes_bit_for_bit(tmp_path, saved_at, has_run, case):
    wanted, first = half_frozen(**case)
    train(wanted, first, range(saved_at))
    xt.io.save_checkpoint(tmp_path / "run", opt=first)
    weights, opt = half_frozen(**case)
    train(weights, opt, range(4 * has_run))
    for path, x in weights.items():
        x[...] = wanted[path]
    xt.io.load_checkpoint(tmp_path / "run", opt=opt)
    np.testing.assert_equal(snapshot(opt), snapshot(first))
    for pair in ((wanted, first), (weights, opt)):
        train(*pair, range(saved_at, 5))
    np.testing.assert_equal(snapshot(opt), snapshot(first))
    check(weights["late"], xt.to_numpy(wanted["late"]))


def test_slots_of_frozen_weights_load_whole_or_not_at_all(tmp_path):
    weights, opt = half_frozen()
    before, full = snapshot(opt), snapshot(optim.AdamW({k: x.copy() for k, x in weights.items()}))
    for values, message in (
        ({**full, "late.exp_avg": np.ones(3)}, r"late.exp_avg is \(3,\), not \(4,\)"),
        ({k: x for k, x in full.items() if k != "late.exp_avg"}, "missing: .*late.exp_avg"),
        ({**full, "ghost.updates": 1}, "extra: .*ghost.updates"),
    ):
        xt.save(tmp_path / "run", {f"opt.{name}": x for name, x in values.items()})
        with pytest.raises(ValueError, match=message):
            xt.io.load_checkpoint(tmp_path / "run", opt=opt)
        with pytest.raises(ValueError, match=message):
            opt.load_state(values)
        np.testing.assert_equal(snapshot(opt), before)
    np.testing.assert_equal(snapshot(opt.load_state(full)), full)


def test_complex_weights():
    paths_agree("Adam", {}, [normal(4) + 1j * normal(4, seed=1)])


def test_momentum_uses_this_steps_velocity():
    x = arr([0.0])
    opt = optim.SGD(x, lr=1.0, momentum=0.5)
    for want in (-1.0, -2.5, -4.25):
        opt.step(x, arr([1.0]))
        check(x, [want])


def test_adams_first_steps_in_float32_have_the_length_of_the_rate():
    x = xt.zeros(1, dtype=xt.float32)
    opt = optim.Adam(x, lr=1.0, betas=(0.999, 0.99999))
    for step in range(1, 4):
        opt.step(x, xt.ones_like(x))
        check(x, [-step], rtol=1e-6)


def test_centered_rmsprop_stays_finite_under_a_steady_gradient():
    x, g = xt.zeros(64, dtype=xt.float32), arr(normal(64), np.float32)
    opt = optim.RMSprop(x, alpha=0.3, centered=True)
    for _ in range(30):
        opt.step(x, g)
    assert xt.all(xt.isfinite(x))


def total(model, x):
    return xt.sum(model(x) ** 2)


def test_a_tree_of_modules_and_arrays():
    tree = {"net": nn.Sequential(nn.BatchNorm(2).eval()), "gain": arr(2.0, np.float32)}
    x = xt.ones((1, 2), dtype=xt.float32)
    grads = xt.grad(lambda tree: total(tree["net"], x) * tree["gain"])(tree)
    optim.SGD(tree, lr=0.125).step(tree, grads)
    check(tree["gain"], 1.75, rtol=1e-4)
    check(tree["net"][0].bias, [-0.5, -0.5], rtol=1e-4)
    check(tree["net"][0].running_var, [1, 1])


def test_an_optimizer_for_only_the_trainable_parameters_steps_the_model():
    model = nn.Sequential(nn.Dense(1, 1).freeze(), nn.Dense(1, 1, bias_init=nn.init.zeros))
    opt = optim.SGD(model.parameters(trainable=True), lr=1.0)
    opt.step(model, xt.grad(lambda model: xt.sum(model(model[0].bias)))(model))
    check(model[1].bias, [-1])


def test_the_state_follows_a_model_that_moves(other_device):
    results = []
    for moves in (False, True):
        xt.random.seed(0)
        model = nn.Dense(2, 2)
        opt = optim.Adam(model, lr=0.1)
        for step in range(4):
            if moves and step == 2:
                model.astype(xt.float64).to_device(other_device)
            opt.step(model, xt.grad(total)(model, xt.ones_like(model.weight)))
        results.append(xt.to_numpy(model.weight))
    np.testing.assert_allclose(*results, atol=1e-6)
    assert {x.device for x in opt.state().values()} == {other_device}


@pytest.mark.parametrize(("name", "options"), CASES[1::2])
def test_a_loaded_state_continues_bit_for_bit(name, options):
    x = arr(normal(4) / 4)
    opt = getattr(optim, name)(x, **options)
    for step in range(3):
        opt.step(x, gradient(x, step))
    opt.lr = 0.03
    y = x.copy()
    other = getattr(optim, name)(y, **options).load_state(opt.state())
    for each, weight in ((opt, x), (other, y)):
        each.step(weight, gradient(weight, 3))
    check(y, xt.to_numpy(x))
    assert other.lr == np.array(0.03, widest()).item()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda g: g.pop("bias"), ValueError, "missing: 'bias'; extra: none"),
        (lambda g: g.update(ghost=g["bias"]), ValueError, "missing: none; extra: 'ghost'"),
        (lambda g: g.update(bias=g["bias"][:1]), ValueError, r"'bias' has shape \(1,\)"),
        (lambda g: g.update(bias=xt.ones(2)), TypeError, "'bias' is float64"),
    ],
)
def test_gradients_that_do_not_fit_change_nothing(change, error, message):
    model = nn.Dense(2, 2, weight_init=nn.init.ones)
    opt, grads = optim.Adam(model), {k: xt.ones_like(x) for k, x in model.parameters().items()}
    change(grads)
    with pytest.raises(error, match=message):
        opt.step(model, grads)
    check(model.weight, np.ones((2, 2)))
    assert int(opt.state()["step"]) == 0


def test_bad_options_and_another_model():
    model = nn.Dense(2, 2)
    for make in (
        lambda: optim.SGD(model, lr=-1),
        lambda: optim.SGD(model, nesterov=True),
        lambda: optim.Adam(model, betas=(0.9, 1.0)),
        lambda: optim.Adam(nn.ReLU()),
        lambda: optim.CosineDecay(0.1, 0),
        lambda: optim.Joined([0.1, 0.2], [1, 2]),
        lambda: optim.Joined([0.1, 0.2, 0.3], [2, 2]),
    ):
        with pytest.raises(ValueError, match=r"SGD|Adam|CosineDecay|Joined"):
            make()
    with pytest.raises(ValueError, match="holds the array '0' twice"):
        optim.SGD([xt.ones(1)] * 2)
    with pytest.raises(ValueError, match="made for other weights"):
        optim.SGD(model).step(nn.Dense(2, 3), {})


SCHEDULERS = torch.optim.lr_scheduler


@pytest.mark.parametrize(
    ("schedule", "theirs"),
    [
        (optim.ExponentialDecay(0.5, 0.9), lambda opt: SCHEDULERS.ExponentialLR(opt, 0.9)),
        (
            optim.ExponentialDecay(0.5, 0.1, steps=4, staircase=True),
            lambda opt: SCHEDULERS.StepLR(opt, 4, 0.1),
        ),
        (
            optim.CosineDecay(0.5, 12, final=0.1),
            lambda opt: SCHEDULERS.CosineAnnealingLR(opt, 12, 0.1),
        ),
        (optim.LinearDecay(0.5, 8, final=0.1), lambda opt: SCHEDULERS.LinearLR(opt, 1, 0.2, 8)),
        (
            optim.Joined([0.5, optim.ExponentialDecay(0.5, 0.9), lambda step: 0.05], [3, 8]),
            lambda opt: SCHEDULERS.LambdaLR(opt, lambda n: 0.9 ** max(n - 3, 0) if n < 8 else 0.1),
        ),
        (optim.Warmup(0.5, 5), lambda opt: SCHEDULERS.LinearLR(opt, 0.2, total_iters=4)),
        (
            lambda step: 0.5 / (1 + step),
            lambda opt: SCHEDULERS.LambdaLR(opt, lambda n: 1 / (1 + n)),
        ),
    ],
)
def test_schedules_match_pytorch(schedule, theirs):
    reference = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler, x = theirs(reference), arr(0.0)
    opt = optim.SGD(x, lr=schedule)
    for step in range(12):
        (rate,) = scheduler.get_last_lr()
        assert [opt.lr, schedule(step)] == pytest.approx([rate, rate], rel=1e-12)
        x[...] = 0
        opt.step(x, arr(-1.0))
        check(x, rate, rtol=1e-12)
        reference.step()
        scheduler.step()


def test_a_schedule_starts_after_its_warm_up_and_stays_at_its_end():
    schedule = optim.Warmup(optim.CosineDecay(1.0, 2, final=0.5), 2)
    assert [schedule(step) for step in range(7)] == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.5, 0.5])


def test_one_trace_follows_joined_schedules():
    schedule = optim.Joined([optim.LinearDecay(0, 2, final=1), optim.LinearDecay(0.5, 2)], [3])
    x = arr(0.0)
    opt = optim.SGD(x, lr=schedule)
    step = xt.compile(lambda: (opt.lr, opt.step(x, x), warnings.warn("traced", stacklevel=1))[0])
    with warnings.catch_warnings(record=True, action="always") as traces:
        assert [float(step()) for _ in range(7)] == [0, 0.5, 1, 0.5, 0.25, 0, 0]
    assert len(traces) == 1


@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clipping_matches_pytorch(limit):
    values = [normal(3, 4), normal(4)]
    tensors = [torch.tensor(x) for x in values]
    for tensor in tensors:
        tensor.grad = tensor.clone()
    norm = torch.nn.utils.clip_grad_norm_(tensors, limit)
    grads = {"a": arr(values[0]), "rest": [arr(values[1]), None]}
    check(optim.grad_norm(grads), norm.numpy(), **TIGHT)
    clipped = optim.clip_grad_norm(grads, limit)
    check(clipped["a"], tensors[0].grad.numpy(), **TIGHT)
    check(clipped["rest"][0], tensors[1].grad.numpy(), **TIGHT)
    check(optim.clip_grad_value(grads, limit)["a"], np.clip(values[0], -limit, limit))


def test_clipping_gradients_whose_squares_overflow_or_that_are_zero():
    check(optim.clip_grad_norm(arr([3e30, 4e30], np.float32), 5), [3, 4], rtol=1e-6)
    check(optim.clip_grad_norm(xt.zeros(2, dtype=xt.float32), 5), [0, 0])


def test_an_optimizer_that_has_stepped_can_be_freed():
    weights = {"w": xt.ones(3)}
    opt = nn.optim.Adam(weights)
    opt.step(weights, {"w": xt.ones(3)})
    watch = weakref.ref(opt)
    del opt
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("option", ["momentum", "dampening", "weight_decay"])
def test_an_option_does_not_silently_drop_a_gradient(option):
    with pytest.raises(xt.GradientError, match=option):
        xt.grad(lambda x: nn.optim.SGD([xt.ones(2)], **{option: x}))(xt.asarray(0.5))
