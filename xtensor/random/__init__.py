"""Random numbers, computed on the device. One seed gives one stream on every device.

The functions draw from a default generator, which `seed` restarts. A `Generator` has the same
functions as methods, and a stream of its own.
"""

from xtensor.random._default import stream as _stream
from xtensor.random._generator import Generator

bernoulli = _stream.bernoulli
categorical = _stream.categorical
integers = _stream.integers
load_state = _stream.load_state
normal = _stream.normal
permutation = _stream.permutation
seed = _stream.seed
state = _stream.state
truncated_normal = _stream.truncated_normal
uniform = _stream.uniform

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
