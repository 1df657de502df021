"""Random numbers, computed on the device. One seed gives one stream on every device.

The functions draw from a default generator, which `seed` restarts. A `Generator` has the same
functions as methods, and a stream of its own.
"""

from xtensor.random._default import DefaultGenerator as _DefaultGenerator
from xtensor.random._generator import Generator

_generator = _DefaultGenerator()

bernoulli = _generator.bernoulli
categorical = _generator.categorical
integers = _generator.integers
load_state = _generator.load_state
normal = _generator.normal
permutation = _generator.permutation
seed = _generator.seed
state = _generator.state
truncated_normal = _generator.truncated_normal
uniform = _generator.uniform

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "integers",
    "load_state",
    "normal",
    "permutation",
    "seed",
    "state",
    "truncated_normal",
    "uniform",
]
