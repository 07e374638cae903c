"""Small runs of all that writes. Each replaces `out` in its folder, and may keep a checkpoint."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass

import headrace as hr
from tests.faults import programs
from tests.python.support import COMMAND, fingerprint, fit, make_table, write


def prepare(data):
    """Write what the jobs read. Seed 0 gives the earlier output, and seed 1 the new one."""
    table = make_table(3000)
    write(table, data / "rows.csv")
    write(table, data / "rows.parquet", row_group_size=1000)
    for seed in (0, 1):
        fit(make_table(3000, seed), num_trees=3, ignore=["a"] * seed).save(data / f"model{seed}")
    hr.Workflow((["city"] >> hr.ops.Categorify()) + ["a", "flag"]).fit(table, quiet=True).save(
        data / "workflow"
    )


def read_model(folder):
    return fingerprint(folder / "out")


def read_workflow(folder):
    return hr.Workflow.load(folder / "out").describe()["fingerprint"]


def read_table(folder):
    return programs.digest(hr.EmbeddingTable.load(folder / "out"))


def read_tfra(folder):
    table = hr.EmbeddingTable(4)
    table.load_from_file(folder / "out")
    return programs.digest(table)


def read_file(folder):
    (path,) = folder.glob("out.*")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_lightgbm(folder):
    if not (folder / "out").exists():
        raise hr.IoError("There is no model.")
    return (folder / "out").read_bytes(), (folder / "out.json").read_bytes()


def read_parquet(folder):
    batches = hr.Loader(folder / "out", 10_000, features=["a", "city"])
    return hashlib.sha256(
        b"".join(x.tobytes() for x in next(iter(batches))[0].values())
    ).hexdigest()


@dataclass(frozen=True)
class Job:
    words: str
    read: Callable
    checkpoint: str = ""
    # Where the manual says that a crash may leave no output, though never a wrong one.
    has_gap_on: tuple = ()

    @property
    def is_snapshot(self):
        return self.read in (read_model, read_workflow, read_table)

    def line(self, data, folder, seed):
        first, *rest = (x.format(data=data, to=folder, seed=seed) for x in self.words.split())
        if hasattr(programs, first):
            return [
                sys.executable,
                programs.__file__,
                first,
                f"{data}/rows.csv",
                str(folder),
                str(seed),
            ]
        return [str(COMMAND), first, *rest]


LEARN = "--label y --output {to}/out --seed {seed} --checkpoint-interval 0"
KEPT = f"{LEARN} --checkpoint {{to}}/run"
NETWORK = "--learner wide-deep --epochs 2 --batch-size 1000 --hidden-units 8"
TRANSFORM = "transform {data}/workflow {data}/rows.csv --output {to}/out --shuffle --seed {seed}"
JOBS = {
    "boosting": Job(f"train {{data}}/rows.csv {LEARN} --num-trees 5", read_model, "out.checkpoint"),
    "boosting on workers": Job(
        f"train {{data}}/rows.parquet {KEPT} --num-trees 5 --workers 2", read_model, "run"
    ),
    "random forest": Job(
        f"train {{data}}/rows.parquet {KEPT} --learner random-forest --num-trees 6 --max-depth 6",
        read_model,
        "run",
    ),
    "network": Job(f"train {{data}}/rows.parquet {KEPT} {NETWORK}", read_model, "run"),
    "network on workers": Job(
        f"train {{data}}/rows.parquet {KEPT} {NETWORK} --workers 2", read_model, "run"
    ),
    "search": Job(f"tune {{data}}/rows.csv {KEPT} --num-trees 5 --trials 3", read_model, "run"),
    "ensemble": Job("ensemble {data}/model0 {data}/model{seed} --output {to}/out", read_model),
    "workflow": Job("fit_workflow", read_workflow, "run"),
    "transform": Job(f"{TRANSFORM} --output-files 3", read_parquet, has_gap_on=("store",)),
    "partitions": Job(f"{TRANSFORM} --partition-on flag", read_parquet, has_gap_on=("store",)),
    "predict": Job("predict {data}/model{seed} {data}/rows.csv --output {to}/out.csv", read_file),
    "export": Job("export {data}/model{seed} --format onnx --output {to}/out.onnx", read_file),
    "export in two files": Job(
        "export {data}/model{seed} --format lightgbm --output {to}/out",
        read_lightgbm,
        has_gap_on=("disk", "store"),
    ),
    "tables": Job("train_tables", read_table, "run"),
    "spilled table": Job("spill_table", read_table),
    "TFRA's files": Job("write_tfra", read_tfra, has_gap_on=("disk", "store")),
}
