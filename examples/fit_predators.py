"""Fit the rates of the Lotka-Volterra equations to noisy counts, from many starts at once."""

from pathlib import Path

from matplotlib.figure import Figure

import xtensor as xt
from xtensor import nn

if __package__:
    from . import common
else:
    import common

RATES = 1.1, 0.4, 0.1, 0.4  # prey are born and eaten; predators are born and die
START, STEP, STEPS = (10.0, 5.0), 0.1, 150


def populations(rates):
    """The prey and the predators at each step, by Runge-Kutta in their logarithms."""

    def slope(logs):
        prey, predators = xt.exp(logs)
        return xt.stack([rates[0] - rates[1] * predators, rates[2] * prey - rates[3]])

    def step(logs, _):
        a = slope(logs)
        b = slope(logs + STEP / 2 * a)
        c = slope(logs + STEP / 2 * b)
        d = slope(logs + STEP * c)
        return logs + STEP / 6 * (a + 2 * b + 2 * c + d), xt.exp(logs)

    return xt.scan(step, xt.log(xt.asarray(START, dtype=rates.dtype)), length=STEPS)[1]


def error(log_rates, counts):
    return xt.mean(xt.log(populations(xt.exp(log_rates)) / counts) ** 2)


@xt.compile
def improve(guesses, opt, counts):
    errors, grads = xt.vmap(xt.value_and_grad(error), in_axes=(0, None))(guesses["logs"], counts)
    opt.step(guesses, {"logs": grads})
    return errors


def plot(path, counts, fitted):
    times = STEP * xt.to_numpy(xt.arange(STEPS))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for column, name in enumerate(("prey", "predators")):
        axes.plot(times, xt.to_numpy(counts[:, column]), ".", color=f"C{column}", alpha=0.5)
        axes.plot(times, xt.to_numpy(fitted[:, column]), color=f"C{column}", label=name)
    axes.set(xlabel="time", ylabel="population")
    axes.legend()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"the fit is plotted in {path}")


def main(argv=None):
    parser = common.options(__doc__)
    parser.add_argument("--starts", type=common.positive, default=64)
    parser.add_argument("--steps", type=common.positive, default=500)
    parser.set_defaults(plot="fit.png")
    args = parser.parse_args(argv)
    with xt.default_device(args.device or xt.zeros(0).device):
        xt.random.seed(args.seed)
        noise = xt.random.normal((STEPS, 2), std=0.1, dtype=xt.float32)
        counts = populations(xt.asarray(RATES, dtype=xt.float32)) * xt.exp(noise)
        guesses = {
            "logs": xt.random.uniform((args.starts, 4), low=-2.5, high=0.5, dtype=xt.float32)
        }
        opt = nn.optim.Adam(guesses, lr=nn.optim.CosineDecay(0.05, args.steps))
        for _ in range(args.steps):
            errors = improve(guesses, opt, counts)
        errors = xt.where(xt.isnan(errors), xt.inf, errors)  # a wild start may overflow
        best = xt.exp(guesses["logs"][xt.argmin(errors)])
        print(f"{xt.sum(errors < 1.1 * xt.min(errors))} of {args.starts} starts found the best fit")
        print("rates", *(f"{rate:.3f}" for rate in best.tolist()), "for the true", *RATES)
        plot(args.plot, counts, populations(best))


if __name__ == "__main__":
    main()
