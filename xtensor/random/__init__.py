"""Random numbers, computed on the device. One seed gives one stream on every device.

The functions draw from a default generator, which `seed` restarts. A `Generator` has the same
functions as methods, and a stream of its own.
"""

from xtensor.random._default import stream as _stream
from xtensor.random._generator import Generator

bernoulli = _stream.bernoulli
beta = _stream.beta
binomial = _stream.binomial
categorical = _stream.categorical
choice = _stream.choice
exponential = _stream.exponential
gamma = _stream.gamma
integers = _stream.integers
load_state = _stream.load_state
multivariate_normal = _stream.multivariate_normal
normal = _stream.normal
permutation = _stream.permutation
poisson = _stream.poisson
seed = _stream.seed
state = _stream.state
truncated_normal = _stream.truncated_normal
uniform = _stream.uniform

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "choice",
    "exponential",
    "gamma",
    "integers",
    "load_state",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "seed",
    "state",
    "truncated_normal",
    "uniform",
]
