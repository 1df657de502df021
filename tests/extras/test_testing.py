import numpy as np
import pytest
from support import arr

from xtensor.testing import assert_close, assert_equal


@pytest.mark.parametrize("assertion", [assert_equal, assert_close])
def test_what_counts_as_the_same(assertion, other_device):
    x = arr([1.0, np.nan])
    for same in ([1, np.nan], np.float32([1, np.nan]), x.to_device(other_device)):
        assertion(x, same)
    assertion(arr([2, 2]), 2)
    assertion(x, arr([1, np.nan], np.float32), check_dtype=False)
    for actual, desired, message in [
        (x, [[1, np.nan]], "shapes differ"),
        (arr([2, 2]), arr(2), "shapes differ"),
        (x, arr([1, np.nan], np.float32), "dtypes differ"),
        (x, [1, 2], "nan location"),
        (arr([2**60]), [2**60 + 1], "Mismatched"),
    ]:
        with pytest.raises(AssertionError, match=f"(?s){message}") as caught:
            assertion(actual, desired, err_msg="my note")
        assert "my note" in str(caught.value)


def test_the_tolerance_follows_the_precision():
    assert_close(arr([1], np.float32), [1 + 1e-6])
    assert_close(arr([1.0]), [1 + 1e-6], rtol=1e-5)
    assert_close(arr([0.0]), [1e-9], atol=1e-8)
    with pytest.raises(AssertionError):
        assert_close(arr([1.0]), [1 + 1e-6])
    with pytest.raises(AssertionError):
        assert_equal(arr([1.0]), [1 + 1e-15])
