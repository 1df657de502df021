"""How the first call of a compiled function grows: `python -m benchmarks.long_graphs --device D`.

Ten times the ops must take at most twelve times as long. The times are this process's CPU time, so
they leave out the C compiler; the kernels that it has to build are counted instead. The exit status
is 1 if the target is missed.
"""

import argparse
import gc
import sys
import time

import xtensor as xt

MOST_GROWTH = 12


def runge_kutta(steps, size=3):
    def slope(u, rate):
        return rate * xt.sin(u) - u * u

    def f(rate, u):
        for _ in range(steps):
            a = slope(u, rate)
            b = slope(u + 0.005 * a, rate)
            c = slope(u + 0.005 * b, rate)
            d = slope(u + 0.01 * c, rate)
            u = u + 0.01 / 6 * (a + 2 * b + 2 * c + d)
        return xt.sum(u)

    return f, (xt.ones(()), xt.ones(size))


def lorenz(steps):
    def slope(u):
        x, y, z = u[0], u[1], u[2]
        return xt.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def f(u):
        for _ in range(steps):
            a = slope(u)
            b = slope(u + 0.0005 * a)
            c = slope(u + 0.0005 * b)
            d = slope(u + 0.001 * c)
            u = u + 0.001 / 6 * (a + 2 * b + 2 * c + d)
        return xt.sum(u)

    return f, (xt.ones(3),)


def chain(steps):
    def f(x):
        for _ in range(steps):
            x = xt.tanh(x) * 0.001 + x * 0.999
        return xt.sum(x)

    return f, (xt.ones(1000),)


def stencil(steps):
    def f(u):
        u = u.copy()
        for _ in range(steps):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
        return xt.sum(u)

    return f, (xt.ones(1000),)


def elements(steps):
    def f(x):
        work = x.copy()
        for i in range(1, steps + 1):
            work[i] = work[i - 1] * x[i]
        return xt.sum(work)

    return f, (xt.ones(steps + 1),)


def layers(count):
    def f(weights, x):
        for w, b in weights:
            x = xt.tanh(x @ w + b)
        return xt.sum(x)

    return f, ([(xt.eye(16), xt.zeros(16)) for _ in range(count)], xt.ones((8, 16)))


def parameters(count):
    def f(weights, moments):
        for w, m in zip(weights, moments, strict=True):
            m[...] = 0.9 * m + 0.1 * xt.sin(w)
            w -= 0.01 * m

    return f, tuple([xt.ones(10) for _ in range(count)] for _ in range(2))


def lstm(steps):
    def f(w, inputs):
        h = c = xt.zeros((8, 16))
        for x in inputs:
            gates = xt.concat([x, h], axis=1) @ w
            i, keep, o = (xt.special.expit(gates[:, n : n + 16]) for n in (0, 16, 32))
            c = keep * c + i * xt.tanh(gates[:, 48:])
            h = o * xt.tanh(c)
        return xt.sum(h)

    return f, (xt.ones((32, 64)), xt.ones((steps, 8, 16)))


def gradient(program):
    def differentiated(steps):
        f, args = program(steps)
        return xt.grad(f), args

    return differentiated


PROGRAMS = {
    "Runge-Kutta": runge_kutta,
    "Runge-Kutta, large": lambda steps: runge_kutta(steps, 10_000),
    "Lorenz": lorenz,
    "chain": chain,
    "stencil": stencil,
    "elements": elements,
    "layers": layers,
    "LSTM": lstm,
}
PROGRAMS |= {f"gradient of {name}": gradient(each) for name, each in PROGRAMS.items()}
PROGRAMS["parameters"] = parameters


def count_ops(program, steps):
    f, args = program(steps)
    return sum(node.op != "input" for node in xt.trace(f, *args).nodes)


def first_call(program, steps):
    f, args = program(steps)
    gc.collect()
    start = time.process_time()
    xt.compile(f)(*args)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ops", type=int, default=30_000, help="in the longer graph")
    parser.add_argument("--only", default="", help="the programs with this in their names")
    options, missed = parser.parse_args(), []
    with xt.default_device(options.device):
        for name, program in PROGRAMS.items():
            if options.only in name:
                each = (count_ops(program, 6) - count_ops(program, 2)) / 4
                steps = max(round(options.ops / each / 10), 1)
                short = min(first_call(program, steps) for _ in range(2))
                long = first_call(program, 10 * steps)
                print(
                    f"{name}: {short:.2f} s for {steps * each:,.0f} ops, {long:.2f} s for ten "
                    f"times as many, which is {long / short:.1f} times as long"
                )
                missed += [name] * (long > MOST_GROWTH * short)
    if missed:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
