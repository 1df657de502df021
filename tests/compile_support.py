"""Counts the runs of a compiled function's Python, by logging, which a replay leaves out."""

import functools
import logging

import xtensor as xt


class Runs(logging.Handler):
    """Its `log` notes a run, and its `count` says how many there were."""

    def __init__(self):
        super().__init__()
        self.count, self.logger = 0, logging.Logger("runs")
        self.logger.addHandler(self)
        self.log = self.logger.info

    def emit(self, record):
        self.count += 1


def counted(f):
    """`f` compiled, with the `runs` of its Python."""
    runs = Runs()

    @functools.wraps(f)
    def logged(*args, **options):
        runs.log("run")
        return f(*args, **options)

    compiled = xt.compile(logged)
    compiled.runs = runs
    return compiled
