"""Trains a forest in legs, so that Keras's callbacks can act on the way.

A tree is a batch. Each leg asks the engine for more trees, and it goes on from its checkpoint to
the same bits as one unbroken call.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from .._errors import OptionError, SnapshotError

# A leg first replays the trees before it. Epochs that double keep the sum of that linear.
_TREES_OF_FIRST_EPOCH = 500
_CHECKPOINT_IS_AHEAD = re.compile(r"already has (\d+) \w+, but num_trees is")


class Schedule:
    """The numbers of trees at which a leg ends, and those at which an epoch does too."""

    def __init__(self, trees: int, epochs: int | None, callbacks: Sequence[Any]) -> None:
        self.trees = trees
        if epochs is not None:
            if not isinstance(epochs, int) or not 1 <= epochs <= trees:
                raise OptionError(
                    f"epochs is {epochs!r}, but must be from 1 to num_trees, which is {trees}. "
                    "Each epoch adds an equal share of the trees."
                )
            self.epoch_ends = [trees * (epoch + 1) // epochs for epoch in range(epochs)]
        else:
            doubling = (_TREES_OF_FIRST_EPOCH << epoch for epoch in itertools.count())
            early = itertools.takewhile(lambda end: end < trees, doubling) if callbacks else ()
            self.epoch_ends = [*early, trees]
        periods = [getattr(callback, "save_freq", None) for callback in callbacks]
        self._periods = [each for each in periods if isinstance(each, int) and each > 0]

    @property
    def has_legs(self) -> bool:
        return next(self.stops()) < self.trees

    def stops(self) -> Iterator[int]:
        multiples = [range(period, self.trees, period) for period in self._periods]
        return (stop for stop, _ in itertools.groupby(heapq.merge(self.epoch_ends, *multiples)))


def run(
    model: keras.Model,
    schedule: Schedule,
    callbacks: Sequence[Any],
    grow: Callable[[int], bool],
    measure: Callable[[bool], dict[str, float]],
) -> keras.callbacks.History:
    """Run the legs and the callbacks.

    Args:
        model: What the callbacks see.
        schedule: Where the legs end.
        callbacks: Keras's.
        grow: Gives the model that many trees, and returns false if it has stopped early.
        measure: Returns the logs, and is told whether an epoch ends.
    """
    ends = schedule.epoch_ends
    hooks = keras.callbacks.CallbackList(
        list(callbacks), add_history=True, model=model, verbose=0, epochs=len(ends), steps=None
    )
    model.stop_training = False
    hooks.on_train_begin()
    begun, done, logs = -1, 0, {}
    for stop in schedule.stops():
        if stop < done:
            continue
        if (epoch := bisect.bisect_left(ends, stop)) > begun:
            hooks.on_epoch_begin(begun := epoch)
        hooks.on_train_batch_begin(stop - 1)
        try:
            goes_on = grow(stop)
        except SnapshotError as error:
            # Only this tells how far an earlier run has come.
            ahead = _CHECKPOINT_IS_AHEAD.search(str(error))
            if ahead is None or stop == schedule.trees:
                raise
            done = min(int(ahead[1]), schedule.trees)
            continue
        ends_epoch = not goes_on or stop == ends[epoch]
        hooks.on_train_batch_end(stop - 1, logs := measure(ends_epoch))
        if ends_epoch or model.stop_training:
            hooks.on_epoch_end(epoch, logs := logs if ends_epoch else measure(True))
        if model.stop_training or not goes_on:
            break
    hooks.on_train_end(logs)
    return model.history
