"""Runs other projects' tests on xtensor: the standard's suite, SciPy's and scikit-learn's."""
