"""Fit a linear model to the diabetes data by gradient descent, with plain arrays as weights."""

from sklearn.datasets import load_diabetes

import xtensor as xt
from xtensor import nn

if __package__:
    from . import common
else:
    import common


def error(weights, x, y):
    return nn.mse_loss(x @ weights["slopes"] + weights["intercept"], y)


@xt.compile
def step(weights, opt, x, y):
    loss, grads = xt.value_and_grad(error)(weights, x, y)
    opt.step(weights, grads)
    return loss


def main(argv=None):
    args = common.options(__doc__).parse_args(argv)
    data = load_diabetes(return_X_y=True)
    x, y = (xt.asarray(part, dtype=xt.float32, device=args.device) for part in data)
    x = x / xt.std(x, axis=0)

    weights = {"slopes": xt.zeros_like(x[0]), "intercept": xt.zeros_like(y[0])}
    opt = nn.optim.SGD(weights, lr=0.1, momentum=0.9)
    losses = [float(step(weights, opt, x, y)) for _ in range(300)]
    print(f"mean squared error {losses[-1]:.1f}, intercept {weights['intercept']:.1f}")
    common.plot_losses(args.plot, {"linear regression": losses})


if __name__ == "__main__":
    main()
