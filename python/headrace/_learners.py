"""Learners: options in, models out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _job, _native, _tuning
from ._dataset import Data, Dataset
from ._errors import OptionError
from ._keywords import LEARNERS, TRAIN_RESOURCES, TUNE, convert
from ._launch import run_as_one, starts_workers
from ._model import Model
from ._options import (
    GradientBoostedTreesOptions,
    RandomForestOptions,
    TrainResources,
    TuneKeywords,
    WideAndDeepOptions,
)
from ._tuning import Tuning
from ._workflow import Workflow

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class Learner:
    """Base of the learners. Holds options only, so one learner can train many models at once."""

    __module__ = "headrace"

    def __init__(self, name: str, options: Mapping[str, object]) -> None:
        if misplaced := options.keys() & TRAIN_RESOURCES.keys():
            raise OptionError(f"{min(misplaced)} is a resource, not an option. Pass it to train().")
        self._name = name
        self._options = convert(options, LEARNERS[name])
        _native.check_learner(name, self._options)

    def train(
        self,
        data: Data,
        validation_data: Data | None = None,
        *,
        workflow: Workflow | None = None,
        **resources: Unpack[TrainResources],
    ) -> Model:
        """Return a model of ``data``. The same rows and options give the same model.

        Ctrl-C and SIGTERM stop the call promptly, after a last checkpoint if it has a folder.

        Args:
            data: A ``Dataset``, or anything that one can be made from.
            validation_data: Rows for early stopping, in place of a share of ``data``.
            workflow: Makes the features, and goes into the model, which then takes raw rows. One
                that is not fitted is fitted on ``data``, as a copy.
            **resources: What the call may use, such as ``threads``, ``memory="1GiB"`` and a
                ``checkpoint`` folder, from which the same call goes on after a crash. Outside a
                job, ``workers`` starts that many processes, each with a copy of any frame.

        Raises:
            DataError: If the label or another column cannot be used as asked.
            ResourceError: If ``memory`` is too small. The message gives a figure that would do.
            SnapshotError: If the checkpoint is in use, or belongs to other data or options.
            WorkerError: If another worker is lost.
        """
        converted = self._convert(resources)
        inputs = _open(workflow, data, validation_data)
        return _call(_train, (self._name, self._options, *inputs), converted)

    def tune(
        self,
        data: Data,
        validation_data: Data | None = None,
        *,
        workflow: Workflow | None = None,
        **keywords: Unpack[TuneKeywords],
    ) -> Tuning:
        """Search for better options, and return the best model with a table of the trials.

        A forest bins the rows once. The same rows, options and ``seed`` give the same result.

        Args:
            data: A ``Dataset``, or anything that one can be made from.
            validation_data: Rows that judge the trials, in place of a share of ``data``.
            workflow: As for ``train``. It is fitted once, for all trials.
            **keywords: ``trials``, ``space``, ``folds`` and ``finish_trials``, and the resources of
                ``train``. With a ``checkpoint`` folder, the same call goes on after a crash.

        Raises:
            OptionError: If the space cannot be searched, or ``init_model`` is set.

        Example:
            >>> space = {"max_depth": [4, 6, 8], "l2": {"low": 0.1, "high": 10, "log": True}}
            >>> GradientBoostedTrees(label="income").tune("adult.csv", space=space).model
        """
        search = _tuning.convert_search({k: v for k, v in keywords.items() if k in TUNE})
        resources = self._convert({k: v for k, v in keywords.items() if k not in TUNE})
        _tuning.refuse_unknown(resources)
        inputs = _open(workflow, data, validation_data)
        return _call(_tuning.tune, (self._name, self._options, search, *inputs), resources)

    def cross_validate(
        self, data: Data, folds: int = 5, **resources: Unpack[TrainResources]
    ) -> dict[str, Any]:
        """Score each fold of ``data`` with a model of the others. The rows are binned once.

        Rows that share a value of ``validation_group``, or else of ``group``, share a fold.

        Returns:
            Under ``"folds"``, a list with what ``Model.evaluate`` gives for each. Under ``"mean"``,
            the mean of each metric.

        Raises:
            OptionError: If ``validation_time`` is set, or the learner is not a forest.
            DataError: If there are fewer rows or groups than folds.
        """
        converted = self._convert(resources)
        count = convert({"folds": folds}, TUNE)["folds"]
        arguments = (self._name, self._options, count, Dataset(data))
        return _call(_tuning.cross_validate, arguments, converted)

    def _convert(self, resources: Mapping[str, object]) -> dict[str, object]:
        if misplaced := resources.keys() & LEARNERS[self._name].keys():
            raise OptionError(
                f"{min(misplaced)} is an option, not a resource. "
                f"Pass it to {type(self).__name__}()."
            )
        return convert(resources, TRAIN_RESOURCES)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({options})"


def _train(
    name: str,
    options: dict[str, object],
    workflow: Workflow | None,
    rows: Dataset,
    held_out: Dataset | None,
    resources: dict[str, object],
    whole_process: bool = False,
) -> Model:
    validation = None if held_out is None else held_out._native
    steps = None if workflow is None else workflow._native
    native = _native.train(name, options, steps, rows._native, validation, resources, whole_process)
    return Model(native, None if workflow is None else workflow._functions)


def _open(
    workflow: Workflow | None, data: Data, validation_data: Data | None
) -> tuple[Workflow | None, Dataset, Dataset | None]:
    rows = Dataset(data)
    held_out = None if validation_data is None else Dataset(validation_data)
    if not isinstance(workflow, Workflow | None):
        raise OptionError(f"workflow is {workflow!r}, but must be an hr.Workflow.")
    return workflow, rows, held_out


def _call(work: Callable[..., T], arguments: tuple[Any, ...], resources: dict[str, object]) -> T:
    """Call ``work`` here, or in the workers that ``resources`` ask for."""
    if not starts_workers(resources):
        return work(*arguments, resources)
    return cast(T, run_as_one(_for_first, (work, *arguments, resources), resources["workers"]))


def _for_first(work: Callable[..., T], *arguments: Any) -> T | None:
    result = work(*arguments)
    return result if _job.place()[0] == 0 else None


class GradientBoostedTrees(Learner):
    """Gradient boosted trees on histograms, for classification, regression and ranking.

    Raises:
        OptionError: For an unknown option or a value out of range.

    Example:
        >>> model = GradientBoostedTrees(label="income", max_depth=8).train("adult.csv")
    """

    __module__ = "headrace"

    def __init__(self, **options: Unpack[GradientBoostedTreesOptions]) -> None:
        super().__init__("gbt", options)

    __init__.__doc__ = GradientBoostedTreesOptions.__doc__


class RandomForest(Learner):
    """A random forest, for classification and regression, with out-of-bag evaluation.

    Raises:
        OptionError: For an unknown option or a value out of range.

    Example:
        >>> model = RandomForest(label="income", num_trees=100).train("adult.csv")
    """

    __module__ = "headrace"

    def __init__(self, **options: Unpack[RandomForestOptions]) -> None:
        super().__init__("random-forest", options)

    __init__.__doc__ = RandomForestOptions.__doc__


class WideAndDeep(Learner):
    """A Wide&Deep network with an embedding for each id, for recommenders and click models.

    Raises:
        OptionError: For an unknown option or a value out of range.

    Example:
        >>> model = WideAndDeep(label="clicked", crosses=["site:ad_id"]).train("clicks/")
    """

    __module__ = "headrace"

    def __init__(self, **options: Unpack[WideAndDeepOptions]) -> None:
        super().__init__("wide-deep", options)

    __init__.__doc__ = WideAndDeepOptions.__doc__
