"""Comparing values and gradients with PyTorch's."""

import numpy as np
import torch
from support import arr, check

import xtensor as xt

TIGHT = {"rtol": 1e-10, "atol": 1e-11}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def nchw(x):
    """Channels after the batch axis, where PyTorch has them."""
    return x.movedim(-1, 1)


def nhwc(x):
    return x.movedim(1, -1)


def _flat(result):
    if isinstance(result, (tuple, list)):
        return [leaf for part in result for leaf in _flat(part)]
    return [result]


def agree(ours, theirs, *inputs, **tolerance):
    """The results, and the gradient of a random combination of them for each input, are equal."""
    tolerance = tolerance or TIGHT
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    wanted = _flat(theirs(*tensors))
    upstream = [normal(*y.shape, seed=n + 1) for n, y in enumerate(wanted)]
    total = sum((y * torch.tensor(u)).sum() for y, u in zip(wanted, upstream, strict=True))
    wanted_grads = torch.autograd.grad(total, tensors, materialize_grads=True)

    results, pullback = xt.vjp(lambda *xs: _flat(ours(*xs)), *map(arr, inputs))
    grads = pullback([arr(u, inputs[0].dtype) for u in upstream])
    for got, want in zip([*results, *grads], [*wanted, *wanted_grads], strict=True):
        check(got, want.detach().numpy(), dtype=inputs[0].dtype, **tolerance)


def layers_agree(layer, call, reference, their_call, to_theirs, *inputs):
    """Like `agree` for two float64 layers, and for their parameters' gradients as well.

    `to_theirs` turns a dict of tensors like our `parameters()` into one like PyTorch's.
    """
    rng = np.random.default_rng(3)
    values = {name: rng.normal(size=x.shape) / 2 for name, x in layer.parameters().items()}
    layer.load_state(values, strict=False)
    weights = {name: torch.tensor(x, requires_grad=True) for name, x in values.items()}
    theirs = to_theirs(weights)
    assert theirs.keys() == dict(reference.named_parameters()).keys()

    def functional(*args, **options):
        return torch.func.functional_call(reference.double(), theirs, args, options)

    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    wanted = _flat(their_call(functional, *tensors))
    upstream = [normal(*y.shape, seed=n + 1) for n, y in enumerate(wanted)]
    sum((y * torch.tensor(u)).sum() for y, u in zip(wanted, upstream, strict=True)).backward()

    def total(layer, xs):
        results = _flat(call(layer, *xs))
        return sum(xt.sum(y * arr(u)) for y, u in zip(results, upstream, strict=True)), results

    (grads, input_grads), results = xt.grad(total, (0, 1), has_aux=True)(layer, [*map(arr, inputs)])
    assert grads.keys() == weights.keys()
    leaves = [*weights.values(), *tensors]
    for got, want in zip(results, wanted, strict=True):
        check(got, want.detach().numpy(), **TIGHT)
    for got, leaf in zip([*map(grads.get, weights), *input_grads], leaves, strict=True):
        check(got, leaf.grad.numpy(), **TIGHT)
