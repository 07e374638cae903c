"""Train Wide & Deep on logs like Outbrain's, with features made in a tenth of the data's size.

The logs are invented here: each row is an ad for one document, shown on the page of another.
The budget holds for the fit, the transform and the loader. Keras and its model are beside it.
Needs pyarrow, and Keras with any back end.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr
from headrace import ops

IDS = [
    "ad_id",
    "campaign_id",
    "advertiser_id",
    "platform",
    "document_id",
    "source_id",
    "publisher_id",
    "document_id_promo",
    "source_id_promo",
    "publisher_id_promo",
]
PUBLISHED = ["publish_time", "publish_time_promo"]
# The terms that describe documents: how many each one has, and how many there are to a theme.
TERMS = {"categories": (2, 1), "topics": (3, 3), "entities": (2, 10)}
THEMES = 30
DAY = 86_400
START = 1_465_862_400  # 14 June 2016.
GROUP_ROWS = 100_000
MIB = 1 << 20


def make_workflow(folder: Path) -> hr.Workflow:
    place = ["geo_location"]
    country = place >> ops.Substring(0, 2) >> ops.Rename(postfix="_country")
    state = place >> ops.Substring(0, 5) >> ops.Rename(postfix="_state")
    features = (country + state + place + IDS) >> ops.Categorify()
    features += IDS >> ops.TargetEncoding("clicked", kfold=5, p_smooth=20)

    days = {f"{name}_days_since": hr.col(f"{name}_days_since") for name in PUBLISHED}
    plausible = {name: age * ((age >= 0) & (age <= 3650)) for name, age in days.items()}
    ages = PUBLISHED >> ops.DateDifference(until="timestamp", unit="days")
    features += ages >> ops.Compute(**plausible) >> ops.FillMedian() >> ops.LogOp()

    for kind in TERMS:
        similarity = ops.ColumnSimilarity(hr.Dataset(folder / f"{kind}.parquet"), metric="tfidf")
        pair = [["document_id", "document_id_promo"]]
        features += pair >> similarity >> ops.Rename(name=f"{kind}_similarity")
    return hr.Workflow(features + ["clicked"])  # noqa: RUF005


def make_loader(workflow: hr.Workflow, data: Any, kind: Any = hr.Loader, **options: Any) -> Any:
    """Give each column of ids by its name, and all the numbers as one matrix."""
    ids = workflow.output_schema.select_by_tag("categorical").column_names
    numbers = [name for name in workflow.output_schema.column_names if name not in ids]
    numbers.remove("clicked")
    dtypes = dict.fromkeys(ids, "int32") | {"numbers": "float32"}
    columns = {"label": "clicked", "features": ids, "stack": {"numbers": numbers}}
    return kind(data, dtypes=dtypes, masks=False, **columns, **options)


def make_model(workflow: hr.Workflow) -> Any:
    """The wide part has a weight for each id and number. The deep part learns how they combine."""
    import keras
    from keras import layers

    ids = workflow.output_schema.select_by_tag("categorical").column_names
    numbers = keras.Input((len(IDS) + len(PUBLISHED) + len(TERMS),), name="numbers")
    inputs = {"numbers": numbers}
    scaled = layers.BatchNormalization(momentum=0.9)(numbers)
    wide, deep = [layers.Dense(1)(scaled)], [scaled]
    for name in ids:
        size = workflow.output_schema[name].properties["cardinality"]
        inputs[name] = keras.Input((), dtype="int32", name=name)
        wide.append(layers.Embedding(size, 1, embeddings_initializer="zeros")(inputs[name]))
        deep.append(layers.Embedding(size, 8)(inputs[name]))
    hidden = layers.Concatenate()(deep)
    for width in (128, 64):
        hidden = layers.Dense(width, activation="relu")(hidden)
    logit = layers.Add()([*wide, layers.Dense(1)(hidden)])
    model = keras.Model(inputs, layers.Activation("sigmoid")(logit))
    model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


class Site:
    """Documents and ads. Readers like some ads, and any that are new or on the page's theme."""

    def __init__(self, documents: int) -> None:
        self.random = random = np.random.default_rng(1)
        self.documents = documents
        # A document's theme is its id modulo THEMES.
        self.source = random.integers(0, documents // 20, documents)
        self.published = START - (DAY * random.lognormal(4, 2, documents)).astype(np.int64)
        self.published[random.random(documents) < 0.02] = START + 400 * DAY  # A wrong year.
        self.is_undated = random.random(documents) < 0.15
        # There are as many ads, and an ad has the theme of the document that it leads to.
        self.promoted = self._on_theme_of(np.arange(documents), documents)
        self.campaign = random.integers(0, documents // 10, documents)
        self.appeal = random.normal(0, 0.5, documents) + 0.7 * np.sin(self.campaign // 4 * 2.0)
        countries = ["US", "GB", "CA", "AU", "IN", "NZ"]
        self.places = pa.array(
            [f"{countries[i % 6]}>{i // 6 % 20:02}>{500 + i // 120}" for i in range(1200)]
        )

    def _popular(self, count: int, rows: int) -> Any:
        return (count * self.random.random(rows) ** 3).astype(np.int64)

    def _on_theme_of(self, others: Any, rows: int) -> Any:
        return self._popular(self.documents // THEMES, rows) * THEMES + others % THEMES

    def terms(self, each: int, per_theme: int) -> pa.Table:
        """Give every document `each` different terms, most of them from its theme."""
        ids = np.repeat(np.arange(self.documents), each)
        stray = self.random.integers(0, THEMES, len(ids))
        theme = np.where(self.random.random(len(ids)) < 0.8, ids % THEMES, stray)
        choice = theme * per_theme + self.random.integers(0, per_theme, len(ids))
        terms = choice * each + np.arange(len(ids)) % each
        confidence = self.random.uniform(0.3, 1, len(ids))
        return pa.table({"document_id": ids, "term": terms, "confidence": confidence})

    def views(self, rows: int) -> pa.Table:
        random = self.random
        page, ad = self._popular(self.documents, rows), self._popular(self.documents, rows)
        ad = np.where(random.random(rows) < 0.3, self._on_theme_of(page, rows), ad)
        promoted = self.promoted[ad]
        platform, place = random.integers(1, 4, rows), self._popular(len(self.places), rows)
        now = START + random.integers(0, 14 * DAY, rows)

        age = np.abs(now - self.published[promoted]) / DAY
        logit = self.appeal[ad] + 1.5 * (page % THEMES == ad % THEMES) - 0.2 * np.log1p(age)
        logit += 0.2 * platform + 0.1 * (place % 6) - 2.2
        columns = {
            "timestamp": now.astype("M8[s]"),
            "platform": platform,
            "geo_location": self.places.take(pa.array(place, mask=random.random(rows) < 0.01)),
            "ad_id": ad,
            "campaign_id": self.campaign[ad],
            "advertiser_id": self.campaign[ad] // 4,
            "clicked": (random.logistic(size=rows) < logit).astype(np.int8),
        }
        for postfix, ids in (("", page), ("_promo", promoted)):
            published = pa.array(self.published[ids].astype("M8[s]"), mask=self.is_undated[ids])
            columns[f"document_id{postfix}"] = ids
            columns[f"source_id{postfix}"] = self.source[ids]
            columns[f"publisher_id{postfix}"] = self.source[ids] // 5
            columns[f"publish_time{postfix}"] = published
        return pa.table(columns)


def write_views(site: Site, path: Path, rows: int) -> int:
    """Return the bytes that the rows would take in memory."""
    size = 0
    with pq.ParquetWriter(path, site.views(1).schema) as writer:
        for done in range(0, rows, GROUP_ROWS):
            views = site.views(min(GROUP_ROWS, rows - done))
            writer.write_table(views)
            size += views.nbytes
    return size


def write_data(folder: Path, rows: int) -> int:
    """Return the bytes that the training rows would take in memory."""
    folder.mkdir(parents=True, exist_ok=True)
    site = Site(documents=min(max(rows // 200, 300), 1_000_000))
    for kind, shape in TERMS.items():
        pq.write_table(site.terms(*shape), folder / f"{kind}.parquet")
    write_views(site, folder / "test.parquet", rows // 10)
    return write_views(site, folder / "train.parquet", rows)


def main(folder: Path, rows: int, memory: str | None, batch_size: int) -> None:
    size = write_data(folder, rows)
    train, test = folder / "train.parquet", folder / "test.parquet"
    print(
        f"Data: {rows:,} training rows take {size / MIB:,.0f} MiB, counted as uncompressed Arrow "
        "columns, all of which are used. "
        f"As Parquet they take {train.stat().st_size / MIB:,.0f} MiB."
    )
    budget = memory or f"{size // 10 // MIB}MiB"
    print(f"Budget: {budget} for each of the fit, the transform and the loader.", flush=True)

    workflow = make_workflow(folder).fit(train, memory=budget)
    workflow.transform(train).to_parquet(folder / "ready", memory=budget)
    workflow.save(folder / "workflow")

    from headrace.keras import Loader

    model = make_model(workflow)
    options = {"batch_size": batch_size, "memory": budget}
    batches = make_loader(workflow, folder / "ready", Loader, shuffle=True, seed=1, **options)
    model.fit(batches, verbose=2)
    # Rows that are read once need not be written: the loader runs the workflow as it goes.
    batches = make_loader(workflow, workflow.transform(test), Loader, **options)
    print(f"Test AUC: {model.evaluate(batches, verbose=0, return_dict=True)['auc']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=10_000_000, help="for training (default: 10,000,000)")
    add("--memory", help="such as 128MiB, for few rows (default: a tenth of the data's size)")
    add("--batch-size", type=int, default=8192, help="default: 8,192")
    add("--folder", type=Path, help="keeps the files (default: a temporary one)")
    args = parser.parse_args()
    if args.rows < 1000:
        parser.error(f"--rows is {args.rows}, but must be at least 1,000.")
    with tempfile.TemporaryDirectory() as temporary:
        main(args.folder or Path(temporary), args.rows, args.memory, args.batch_size)
