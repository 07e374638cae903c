"""``TorchEstimator`` and its model."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch

from ..._errors import OptionError
from ..._keywords import to_names
from ..._table import EmbeddingTable
from ...torch._checkpoint import tables_in
from .._estimator import Fit
from .._neural import NeuralEstimator, NeuralFit, NeuralModel, check_count
from .._stage import Declared
from ._inputs import as_list, make_forward
from ._trainer import TorchTrainer, load_state, scale_rates
from .datamodule import LoaderDataModule

__all__ = ["TorchEstimator", "TorchModel"]

_SHARED = {
    "input_shapes": Declared("A shape for each feature, with -1 for the rows. By default, as is."),
    "loss_constructors": Declared("Functions that make the losses on each worker."),
}


class TorchEstimator(NeuralEstimator):
    """Trains a ``torch.nn.Module`` on a DataFrame. ``explainParams()`` lists the keywords."""

    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        **_SHARED,
        "data_module": Declared("The class that gives the batches.", LoaderDataModule),
        "train_minibatch_fn": Declared("Takes one batch's step, in place of the usual one."),
    }

    def _plan(self) -> Fit:
        values = self._checked_values()
        model, optimizer = values["model"], values["optimizer"]
        if not isinstance(model, torch.nn.Module):
            raise OptionError(f"model is a {type(model).__name__}, but must be a torch.nn.Module.")
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise OptionError(f"optimizer is {optimizer!r}, but must be a torch.optim.Optimizer.")
        if (values["loss"] is None) == (values["loss_constructors"] is None):
            raise OptionError("Set either loss or loss_constructors.")
        if values["callbacks"]:
            raise OptionError("callbacks are for Keras. Use train_minibatch_fn.")
        check_count(values, "input_shapes", "feature_cols")
        check_count(values, "loss_weights", "label_cols")
        metrics = {f"metrics[{index}]": group for index, group in enumerate(values["metrics"])}
        for name, each in {
            **metrics,
            **{x: values[x] for x in ("loss", "loss_constructors")},
        }.items():
            if each is not None and not all(map(callable, as_list(each))):
                raise OptionError(f"{name} is {each!r}, but must be a function or a list of them.")
            if len(as_list(each)) > 1:
                check_count(values | {name: each}, name, "label_cols")
        values["optimizer"] = optimizer = _for_model(optimizer, model)
        groups = optimizer.param_groups
        settings = {key: [str(group.get(key)) for group in groups] for key in optimizer.defaults}
        return _TorchFit(self, values, settings | {"name": type(optimizer).__name__})


def _for_model(optimizer: Any, model: torch.nn.Module) -> Any:
    """An optimizer that was made for a copy of the model is moved to the model."""
    own = list(model.parameters())
    given = [each for group in optimizer.param_groups for each in group["params"]]
    if {id(each) for each in given} & {id(each) for each in own}:
        return optimizer
    if [each.shape for each in given] != [each.shape for each in own]:
        raise OptionError("optimizer has none of the model's parameters. Make it from those.")
    return copy.deepcopy(optimizer, {id(old): new for old, new in zip(given, own, strict=True)})


class _TorchFit(NeuralFit):
    kind = "pytorch"
    trainer = TorchTrainer

    def make_model(
        self,
        values: dict[str, Any],
        restore: Callable[[dict[str, EmbeddingTable]], Any],
        history: list[Any],
    ) -> NeuralModel:
        model, optimizer = values["model"], values["optimizer"]
        rates = [group.get("lr") for group in optimizer.param_groups]
        state = restore(tables_in({"": model}))
        load_state(model, optimizer, state)
        scale_rates(optimizer, 1, state["workers"])
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            if rate is not None and abs(group["lr"] - rate) <= 1e-12 * rate:
                group["lr"] = rate  # Without the rounding of the way there and back.
        kept = {name: values[name] for name in ("optimizer", "loss", *_SHARED)}
        return TorchModel(model=model.eval(), history=history, **kept)


class TorchModel(NeuralModel):
    """What ``TorchEstimator.fit`` returns. ``transform`` adds its outputs to a DataFrame."""

    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        **_SHARED,
        "optimizer": Declared("The model's optimizer, with the learning rate of one worker."),
        "loss": Declared("The loss that it was trained with."),
    }

    def _predictor(self) -> tuple[Any, dict[str, str]]:
        features = to_names("feature_columns", self._value("feature_columns"))
        rest = (self._value(name) for name in ("input_shapes", "continuous_cols"))
        return functools.partial(make_forward, self._value("model"), features, *rest), {}
