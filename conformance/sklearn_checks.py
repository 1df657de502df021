"""Checks each scikit-learn estimator that claims Array API support against its NumPy result.

An estimator agrees if every method gives NumPy's values, as xtensor arrays on the device, if it
leaves its input unchanged, and if it survives pickling. The default device stays as it is, so
with --device the data is on another one.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import pickle
import traceback
import warnings

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, on import

import numpy as np
import sklearn
from sklearn import datasets
from sklearn.base import clone, is_regressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils import all_estimators, get_tags

import xtensor as xt

QUICK = ("GaussianMixture", "LinearDiscriminantAnalysis", "PCA", "Ridge", "StandardScaler")
_TOLERANCES = {"float64": 1e-5, "float32": 1e-2}  # relative to the largest expected value
_METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "decision_function"),
    *("transform", "score_samples", "score"),
)
_UNPICKLABLE = {"PoissonRegressor"}  # it stores the namespace's module
_RIDGE, _LDA = Ridge(solver="svd"), LinearDiscriminantAnalysis()
# Required arguments, and the settings under which an estimator claims support.
_SETTINGS = {
    "CalibratedClassifierCV": {"estimator": _LDA, "method": "temperature"},
    "FeatureUnion": {"transformer_list": [("a", StandardScaler()), ("b", MinMaxScaler())]},
    "GaussianMixture": {"n_components": 3, "init_params": "random"},
    "GridSearchCV": {"estimator": _RIDGE, "param_grid": {"alpha": [0.1, 1.0]}},
    "LogisticRegression": {"tol": 1e-8, "max_iter": 1000},
    "Nystroem": {"n_components": 10},
    "PCA": {"n_components": 3, "svd_solver": "full"},
    "PoissonRegressor": {"tol": 1e-8, "max_iter": 1000},
    "RandomizedSearchCV": {
        "estimator": _RIDGE,
        "n_iter": 2,
        "param_distributions": {"alpha": [0.1, 1.0, 10.0]},
    },
    "Ridge": {"solver": "svd"},
}


def _if_supported(name, kind):
    try:
        try:
            estimator = kind(**_SETTINGS.get(name, {}))
        except TypeError:  # a meta-estimator, whose claim may follow what it wraps
            estimator = kind(_LDA)
        supported = get_tags(estimator).array_api_support
    except (AttributeError, TypeError, ValueError):  # it takes something else
        return None
    if "random_state" in estimator.get_params(deep=False):
        estimator.set_params(random_state=0)
    return estimator if supported else None


@functools.cache
def estimators():
    """The estimators that claim support, by name. FrozenEstimator only forwards the claim."""
    with warnings.catch_warnings(action="ignore"):  # some are deprecated
        found = {name: _if_supported(name, kind) for name, kind in all_estimators()}
    return {n: each for n, each in found.items() if each is not None and n != "FrozenEstimator"}


def _training_data(estimator, dtype):
    if is_regressor(estimator):
        return [part.astype(dtype) for part in datasets.load_diabetes(return_X_y=True)]
    x, y = datasets.load_iris(return_X_y=True)
    x = (x - x.mean(axis=0)).astype(dtype)
    inputs = get_tags(estimator).input_tags
    if not inputs.two_d_array:  # label encoders
        return [y]
    return [x @ x.T if inputs.pairwise else x, y]


def _outputs(estimator, data):
    fitted = clone(estimator).fit(*data)

    def call(model, method):
        return getattr(model, method)(*data[: 2 if method == "score" else 1])

    results = {method: call(fitted, method) for method in _METHODS if hasattr(fitted, method)}
    if type(fitted).__name__ not in _UNPICKLABLE:
        first = next(iter(results))
        results[f"pickled {first}"] = call(pickle.loads(pickle.dumps(fitted)), first)
    if hasattr(fitted, "inverse_transform"):
        results["inverse_transform"] = fitted.inverse_transform(results["transform"])
    return results


def check(name, device, dtype="float64"):
    """Raise unless the estimator `name` agrees with NumPy on `device`."""
    estimator = estimators()[name]
    data = _training_data(estimator, dtype)
    moved = [xt.asarray(part, device=device, copy=True) for part in data]
    with warnings.catch_warnings(action="ignore"):
        expected = _outputs(estimator, data)
        with sklearn.config_context(array_api_dispatch=True):
            actual = _outputs(estimator, moved)
    for method, want in expected.items():
        got = actual[method]
        if not method.endswith("score"):
            assert isinstance(got, xt.Array), f"{method} returned {type(got)}"
            assert got.device == moved[0].device, f"{method} returned on {got.device}"
            assert got.shape == want.shape, f"{method} returned shape {got.shape}"
            got = xt.to_numpy(got)
        if name == "LinearDiscriminantAnalysis" and method == "transform":
            got = got * np.sign(np.sum(got * want, axis=0))  # its axes have an SVD's free signs
        error = np.max(np.abs(np.subtract(got, want, dtype=float))) / np.max(np.abs(want))
        assert error <= _TOLERANCES[dtype], f"{method} is off by {error:.1e} (relative)"
    for before, after in zip(data, moved, strict=True):
        assert np.array_equal(before, xt.to_numpy(after)), "the input was modified"


def _failure(name, device, dtype):
    try:
        check(name, device, dtype)
    except Exception:
        return traceback.format_exc()
    return None


def main(argv: list[str]) -> int:
    """Exit status 0 if every estimator agrees, 1 if one does not, 2 if it cannot run."""
    parser = argparse.ArgumentParser(prog="python -m conformance sklearn", description=__doc__)
    parser.add_argument("names", nargs="*", help="estimators to check (default: all)")
    parser.add_argument("--device", default="cpu", help="where the data is (default: cpu)")
    parser.add_argument("--dtype", choices=_TOLERANCES, default="float64")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK)}")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: 1)")
    options = parser.parse_args(argv)
    names = options.names or (QUICK if options.quick else list(estimators()))
    if unknown := set(names) - set(estimators()):
        parser.error(f"no claim of support from {sorted(unknown)}; try {list(estimators())}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        device = xt.Device(options.device)
    except (ValueError, xt.DeviceError) as error:
        parser.error(str(error))
    run = functools.partial(_failure, device=str(device), dtype=options.dtype)
    if options.workers == 1:
        failures = list(map(run, names))
    else:
        context = multiprocessing.get_context("spawn")  # GPU drivers do not survive a fork
        with concurrent.futures.ProcessPoolExecutor(options.workers, context) as pool:
            failures = list(pool.map(run, names))
    for name, failure in zip(names, failures, strict=True):
        print(f"failed {name}\n{failure}" if failure else f"ok     {name}")
    agreed = failures.count(None)
    print(
        f"scikit-learn {sklearn.__version__} on {device}: {agreed} of {len(names)} estimators agree"
    )
    return int(agreed < len(names))
