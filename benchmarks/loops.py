"""The workloads that loop, branch or map. Of the peers, only JAX has all that they need."""

from benchmarks.workloads import Workload


def laplacian(on, u):
    roll = on.xp.roll
    return (
        roll(u, 1, axis=0) + roll(u, -1, axis=0) + roll(u, 1, axis=1) + roll(u, -1, axis=1) - 4 * u
    )


def wave(on, noise, u):
    def energy(speed):
        def step(state, _):
            v = state[1] + 0.1 * speed * laplacian(on, state[0])
            return (state[0] + 0.1 * v, v), None

        return (on.scan(step, (u, on.xp.zeros_like(u)), length=1000)[0][0] ** 2).sum()

    return on.grad(energy)(1 + 0 * noise)


def conjugate_gradients(on, b):
    def step(state):
        x, r, p, squares = state
        q = 0.001 * p - laplacian(on, p)
        alpha = squares / (p * q).sum()
        x, r = x + alpha * p, r - alpha * q
        new = (r * r).sum()
        return x, r, r + new / squares * p, new

    start = on.xp.zeros_like(b), b, b, (b * b).sum()
    return on.while_loop(lambda state: state[3] > 1e-4, step, start)[0]


def per_sample(on, weights, xs):
    one = on.grad(lambda w, x: (on.xp.tanh(on.xp.tanh(x @ w[0]) @ w[1]) ** 2).sum())
    return tuple(on.vmap(one, (None, 0))(weights, xs))


def trajectory(on, shifts, steps):
    """Of the Lorenz system, by Runge-Kutta, over a time so short that rounding does not grow."""
    sigma, rho, beta, dt = 10 + shifts[0], 28 + shifts[1], 8 / 3 + 0.1 * shifts[2], 0.5 / steps

    def slope(u):
        x, y, z = u[0], u[1], u[2]
        return on.xp.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

    def step(u, _):
        a = slope(u)
        b = slope(u + dt / 2 * a)
        c = slope(u + dt / 2 * b)
        d = slope(u + dt * c)
        return u + dt / 6 * (a + 2 * b + 2 * c + d), u[0]

    return on.scan(step, on.xp.ones_like(shifts), length=steps)


def lorenz_gradient(on, shifts):
    return on.grad(lambda shifts: (trajectory(on, shifts, 10_000)[1] ** 2).mean())(shifts)


def lorenz_jacobian(on, shifts):
    return on.jacobian(lambda shifts: trajectory(on, shifts, 200)[1])(shifts)


def lorenz_batch(on, shifts):
    return on.vmap(lambda shifts: trajectory(on, shifts, 1000)[0])(shifts)


WORKLOADS = {
    "wave": Workload(wave, [(256, 256)] * 2),
    "cg": Workload(conjugate_gradients, [(256, 256)]),
    "per_sample": Workload(per_sample, [(256, 128)], weights=[(128, 128), (128, 10)]),
    "lorenz_gradient": Workload(lorenz_gradient, [(3,)]),
    "lorenz_jacobian": Workload(lorenz_jacobian, [(3,)]),
    "lorenz_batch": Workload(lorenz_batch, [(4096, 3)]),
}
