"""For the tests that are about what the workers do, and not about how Spark starts them."""

import os

import headrace as hr
from headrace.spark.common.backend import Backend


class LocalBackend(Backend):
    def __init__(self, workers):
        self.workers = workers

    def run(self, fn, args=(), kwargs=None, env=None):
        return hr.run(fn, args, kwargs, self.workers, env=env)

    def num_processes(self):
        return self.workers


class InProcess(Backend):
    """One worker, which saves the seconds that a framework takes to load."""

    def run(self, fn, args=(), kwargs=None, env=None):
        assert "HEADRACE_RANK" not in os.environ
        return [fn(*args, **(kwargs or {}))]

    def num_processes(self):
        return 1
