"""Trained models."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native, _packing
from ._dataset import Data, Dataset
from ._errors import OptionError
from ._keywords import (
    EVALUATE,
    RESOURCES,
    SERVE_RESOURCES,
    Path,
    convert,
    to_names,
    to_path,
    to_plain,
)
from ._options import EvaluateKeywords, Resources, ServeResources
from ._table import EmbeddingTable
from ._workflow import Functions, Workflow

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CLASS_PARSERS: dict[str, Callable[[str], object]] = {
    "boolean": lambda text: text == "true",
    "integer": int,
    "float": float,
    "text": str,
}


class ShapValues(NamedTuple):
    """What ``Model.shap_values`` returns."""

    values: NDArray[np.float64]
    """Shaped ``(rows, features)`` or, for more than two classes, ``(rows, features, classes)``."""
    base: Any
    """The mean over the training rows: a float, or an array with one for each class."""
    features: list[str]
    """Columns sorted by name. A list or a vector has its items instead, such as ``tags[red]``."""


class Report(str):
    """An HTML page, which a notebook shows."""

    def _repr_html_(self) -> str:
        return self[self.index("<body>") + len("<body>") : self.rindex("</body>")]

    def __repr__(self) -> str:
        return f"<Report: {len(self):,} characters of HTML>"


def _explain_keywords(resources: Resources, **options: object) -> dict[str, object]:
    plain = {name: to_plain(name, value) for name, value in options.items()}
    return plain | convert(resources, RESOURCES)


class Model:
    """A trained model, from ``Learner.train`` or ``Model.load``.

    It is immutable and safe to use from several threads. Columns are matched by name, so their
    order does not matter and others are ignored.
    """

    __module__ = "headrace"

    def __init__(self, native: _native.Model, functions: Functions | None = None) -> None:
        if not isinstance(native, _native.Model):
            raise OptionError("A model comes from a learner's train() or from Model.load(path).")
        self._functions = dict(functions or {})
        if functions:
            if (steps := native.workflow()) is None:
                raise OptionError("functions are for a workflow, but the model holds none.")
            native = native.with_workflow(Workflow._of(steps, functions)._native)
        self._native = native
        self._inputs = native.input_names()
        label_type = self.describe()["label_type"]
        classes = [_CLASS_PARSERS[label_type](text) for text in native.classes()]
        self._classes: NDArray[Any] = np.array(classes, object if label_type == "text" else None)
        if self._classes.tolist() != classes:  # NumPy rounds integers on both sides of 2**63.
            self._classes = np.array(classes, object)

    @classmethod
    def load(
        cls, path: Path, functions: Functions | None = None, **resources: Unpack[ServeResources]
    ) -> Model:
        """Read a folder that ``save`` or ``headrace train`` wrote.

        Args:
            path: The folder.
            functions: The Python functions that its workflow calls, by name.
            **resources: For its embedding tables: ``memory``, beyond which their rows stay on
                disk, or ``tables``, the URI that ``publish_tables`` was given.

        Raises:
            SnapshotError: If the folder holds no intact model.
        """
        return cls(
            _native.Model.load(to_path(path), convert(resources, SERVE_RESOURCES)), functions
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the files of ``save``, so later releases read it too."""
        return Model._from_files, (self._to_files(), self._functions)

    def _to_files(self) -> dict[str, bytes]:
        return _packing.files_of(self._native.save)

    @classmethod
    def _from_files(cls, files: dict[str, bytes], functions: Functions | None = None) -> Model:
        with _packing.unpacked(files) as folder:
            return cls.load(folder, functions)

    def save(self, path: Path) -> None:
        """Write a folder. A crash or an error leaves the model that was there, or this one."""
        self._native.save(to_path(path))
        if workflow := self.workflow:
            workflow._warn_of_functions()

    @property
    def workflow(self) -> Workflow | None:
        """A copy of the workflow that makes its features, if it has one."""
        native = self._native.workflow()
        return None if native is None else Workflow._of(native, self._functions)

    def with_workflow(self, workflow: Workflow) -> Model:
        """Return this model behind the fitted workflow that gave its features."""
        if not isinstance(workflow, Workflow):
            raise OptionError(f"workflow is {workflow!r}, but must be an hr.Workflow.")
        return Model(self._native.with_workflow(workflow._native), workflow._functions)

    @property
    def task(self) -> str:
        """``"classification"``, ``"regression"`` or ``"ranking"``."""
        return self._native.task()

    @property
    def label(self) -> str:
        """The column that the model predicts."""
        return self._native.label()

    @property
    def features(self) -> list[str]:
        """The columns that prediction needs, sorted by name. With a workflow, raw ones."""
        return self._native.features()

    @property
    def classes(self) -> list[Any]:
        """The label's values, sorted and in its own type. Empty for regression."""
        return list(self._classes.tolist())

    @property
    def history(self) -> dict[str, list[float]]:
        """The validation metric after each step of training, by name. Empty without validation."""
        return self._native.history()

    @property
    def tables(self) -> dict[str, EmbeddingTable]:
        """The embedding tables by name, for reading. A forest has none."""
        return {name: EmbeddingTable._of(each, {}) for name, each in self._native.tables().items()}

    def table_keys(self, column: str, values: Any) -> NDArray[np.int64]:
        """Return the keys that these values of a column have in ``tables["embeddings"]``."""
        return self._native.table_keys(Dataset({column: values})._native, str(column))

    def publish_tables(self, uri: str) -> list[str]:
        """Copy the tables to Redis, for ``load(path, tables=uri)``, and return the URI of each."""
        return self._native.publish_tables(to_path(uri))

    def describe(self) -> dict[str, Any]:
        """Return what ``headrace inspect --json`` prints."""
        return dict(json.loads(self._native.describe()))

    def predict(self, data: Data, **resources: Unpack[Resources]) -> NDArray[Any]:
        """Return each row's value, or its likeliest class in the label's own type.

        Raises:
            DataError: If ``data`` lacks one of ``features``.
        """
        values, likeliest = self._predict(data, resources)
        return self._classes[likeliest] if len(self._classes) else values

    def predict_proba(self, data: Data, **resources: Unpack[Resources]) -> NDArray[np.float64]:
        """Return probabilities shaped ``(rows, len(classes))``, in the order of ``classes``.

        Raises:
            OptionError: For a regression model.
        """
        if not len(self._classes):
            raise OptionError(f"A {self.task} model has no probabilities. Call predict() instead.")
        return self._predict(data, resources)[0].reshape(-1, len(self._classes))

    def predict_to_file(
        self,
        data: Data,
        path: Path,
        keep: str | Iterable[str] = (),
        **resources: Unpack[Resources],
    ) -> None:
        """Stream predictions to a file, which appears whole or not at all.

        Args:
            data: The rows, of any number.
            path: A ``.csv`` or ``.parquet`` file. It gets ``prediction`` and, for each class,
                ``probability_<class>``.
            keep: Columns of ``data`` to copy before those.
        """
        self._native.predict_to_file(
            Dataset(data)._native,
            to_path(path),
            to_names("keep", keep),
            convert(resources, RESOURCES),
        )

    def evaluate(self, data: Data, **keywords: Unpack[EvaluateKeywords]) -> dict[str, float]:
        """Measure the model on rows that have its label.

        Args:
            data: The rows.
            **keywords: ``weights``, a column of row weights, and resources.

        Returns:
            ``rows``, and ``accuracy`` and ``log_loss`` or ``rmse`` and ``mae``. Two classes also
            get ``auc``, ``pr_auc``, ``normalized_entropy`` and ``calibration``. Ranking gets
            ``ndcg``, and the losses huber, quantile, poisson and tweedie a metric of that name. A
            metric that the data leaves undefined is NaN.
        """
        return self._native.evaluate(Dataset(data)._native, convert(keywords, EVALUATE | RESOURCES))

    def importances(
        self,
        data: Data | None = None,
        *,
        metric: str | None = None,
        sample_rows: int | None = None,
        seed: int | None = None,
        **resources: Unpack[Resources],
    ) -> dict[str, float]:
        """Return how much each feature matters, the largest first.

        Args:
            data: Labelled rows. With them, a column's importance is how much worse ``metric`` gets
                when it is shuffled. Without them, it is its share of a forest's gain.
            metric: By default, the model's loss.
            sample_rows: Most rows of ``data`` to use. By default 10,000, or fewer if it is wide.
            seed: Chooses those rows, and how they are shuffled.

        Raises:
            OptionError: Without ``data``, if the model is not a forest.
        """
        if data is None and (metric, sample_rows, seed) != (None, None, None):
            raise OptionError("metric, sample_rows and seed are for importances on data. Give it.")
        return self._native.importances(
            None if data is None else Dataset(data)._native,
            _explain_keywords(resources, metric=metric, sample_rows=sample_rows, seed=seed),
        )

    def shap_values(self, data: Data, **resources: Unpack[Resources]) -> ShapValues:
        """Return what each feature adds to each row's prediction, by path-dependent TreeSHAP.

        ``values.sum(axis=1) + base`` is the prediction. For boosted trees that is before the
        logistic, softmax or exponential function. Two classes are explained by the second.

        Raises:
            OptionError: If the model is not a forest.
        """
        values, base, features = self._native.shap_values(
            Dataset(data)._native, convert(resources, RESOURCES)
        )
        if len(base) == 1:
            return ShapValues(values.reshape(-1, len(features)), float(base[0]), features)
        return ShapValues(values.reshape(-1, len(features), len(base)), base, features)

    def report(
        self,
        data: Data | None = None,
        path: Path | None = None,
        *,
        metric: str | None = None,
        sample_rows: int | None = None,
        seed: int | None = None,
        **resources: Unpack[Resources],
    ) -> Report:
        """Return a self-contained HTML page about the model, as text that a notebook shows.

        Args:
            data: Labelled rows, for metrics, charts of the fit and partial dependence.
            path: An ``.html`` file to write it to as well.
            metric: As for ``importances``.
            sample_rows: Most rows that the charts use. The metrics use all.
            seed: Chooses those rows.
        """
        if isinstance(data, str | os.PathLike) and to_path(data).endswith(".html"):
            raise OptionError(f"data is {to_path(data)!r}. To write that file, give it as path.")
        return Report(
            self._native.report(
                None if data is None else Dataset(data)._native,
                "" if path is None else to_path(path),
                _explain_keywords(resources, metric=metric, sample_rows=sample_rows, seed=seed),
            )
        )

    def export(
        self, path: Path, format: Literal["lightgbm", "onnx"], **resources: Unpack[Resources]
    ) -> None:
        """Write a forest for another runtime. The file appears whole or not at all.

        Args:
            path: The file. LightGBM's category codes go beside it, with ``.json`` added.
            format: LightGBM's text, or an ONNX graph that takes strings for categories.

        Raises:
            OptionError: If the format cannot hold the model. The message says what part.
        """
        self._native.export_to(to_path(path), str(format), convert(resources, RESOURCES))

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def _predict(
        self, data: Data, resources: Resources
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        made = None
        if type(data) is dict and not resources:
            made = self._native.predict_plain(self._inputs, data)
        return made or self._native.predict(Dataset(data)._native, convert(resources, RESOURCES))

    def __repr__(self) -> str:
        count = len(self.features)
        return f"<Model: {self.task} of {self.label!r} from {count} feature{'s' * (count != 1)}>"
