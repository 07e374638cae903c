"""A data module's batches as one endless stream, which can go to any step."""

from __future__ import annotations

import collections
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._errors import DataError
from .._horovod import basics
from ._batches import Batches


class Source:
    """A user's module gets the global generators as a copy that only it draws from.

    Its batches then do not depend on what the model has drawn, and a replay gives the same ones.
    """

    def __init__(self, data: Any, name: str) -> None:
        self._data, self._name = data, name
        self._is_own = isinstance(data, Batches)
        self._has_state = hasattr(data, "state_dict") and hasattr(data, "load_state_dict")
        self._stream = self._endless()
        self._ahead: collections.deque[Any] = collections.deque()
        self._taken = 0
        self._random = _random_state()

    def _next(self) -> Any:
        if self._is_own:
            return next(self._stream)
        of_model = _swap_random_state(self._random)
        try:
            return next(self._stream)
        finally:
            self._random = _swap_random_state(of_model)

    def _endless(self) -> Iterator[Any]:
        empty_passes = 0
        while empty_passes < 2:  # A state may lie at the very end of one.
            empty_passes += 1
            for batch in _iterate(self._data):
                empty_passes = 0
                yield batch
        raise DataError(
            f"The data module's {self._name}() has run out after {self._taken:,} batches on rank "
            f"{basics.rank()}. Return something that can be iterated again, or that never ends."
        )

    def peek(self) -> Any:
        if not self._ahead:
            self._ahead.append(self._next())
        return self._ahead[0]

    def take(self) -> tuple[Any, float, int]:
        batch = self._ahead.popleft() if self._ahead else self._next()
        self._taken += 1
        return (batch, self._data.share, self._data.rows) if self._is_own else (batch, 1.0, 1)

    def state(self) -> Any:
        is_known = self._has_state and not self._ahead
        return (self._data.state_dict(), self._random) if is_known else None

    def go_to(self, step: int, state: Any = None) -> None:
        if self._is_own and step != self._taken:
            self._data.start_at(step)
        elif state is not None:
            self._data.load_state_dict(state[0])
            self._random = state[1]
        else:
            while self._taken < step:
                self.take()
            return
        self._stream, self._taken = self._endless(), step
        self._ahead.clear()

    def next_pass(self, epoch: int, steps: int) -> Iterator[tuple[Any, float, int]]:
        """For validation. Our own loader gives the same rows each time."""
        self.go_to(0 if self._is_own else epoch * steps)
        return (self.take() for _ in range(steps))


def _iterate(data: Any) -> Iterator[Any]:
    if isinstance(data, Iterable):
        return iter(data)
    return (data[index] for index in range(len(data)))


def _random_state() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state().numpy()


def _swap_random_state(state: tuple[Any, ...]) -> tuple[Any, ...]:
    before = _random_state()
    random.setstate(state[0])
    np.random.set_state(state[1])
    if state[2] is not None and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.from_numpy(state[2]))
    return before
