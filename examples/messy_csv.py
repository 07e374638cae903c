"""Take a messy CSV file of orders to a model of returns, a report and an ONNX graph.

The file has a title, semicolons, decimal commas, dates with the day first, Windows-1252 text, many
spellings of null, ids with leading zeros and some broken lines. Needs pandas, pyarrow and
onnxruntime.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa

import headrace as hr

GROUP_ROWS = 100_000
NULLS = ["NA", "n/a", "NULL", "-", "k.A."]
TOWNS = np.array(["Köln", "München", "Zürich", "Besançon", "Málaga", "Århus", "Halle; Saale"])
GERMAN_DIGITS = str.maketrans(",.", ".,")


def make_orders(rows: int, random: np.random.Generator) -> pd.DataFrame:
    """Invent orders as text. Each kind of mess hides something that tells of returns."""
    shop, town = random.integers(0, 60, rows), random.integers(0, len(TOWNS), rows)
    day = random.integers(0, 365, rows)
    amount, discount = random.lognormal(6, 1, rows), random.random(rows) * 30
    logit = np.sin(shop * 2.4) + np.cos(town * 2.4) + np.log(amount) - 6 + discount / 15
    logit += 1.5 * (day > 300) - 2
    dates = pd.date_range("2024-01-01", periods=365).strftime("%d/%m/%Y").to_numpy()
    orders = pd.DataFrame(
        {
            "order": [f"{n:010}" for n in random.integers(0, 10**9, rows)],
            "shop": [f"{n:04}" for n in shop],
            "town": TOWNS[town],
            "date": dates[day],
            "amount": [f"{x:,.2f}".translate(GERMAN_DIGITS) for x in amount],
            "discount": [f"{x:.1f}".translate(GERMAN_DIGITS) for x in discount],
            "returned": np.where(random.logistic(size=rows) < logit, "yes", "no"),
        }
    )
    for name in ("town", "date", "amount", "discount"):
        nulls = random.choice(["", *NULLS], rows)
        orders[name] = orders[name].mask(random.random(rows) < 0.03, nulls)
    return orders


def write_orders(path: Path, rows: int) -> None:
    """Write that many orders as a German spreadsheet would, and a few broken lines among them."""
    random = np.random.default_rng(1)
    with path.open("w", encoding="cp1252", newline="\r\n") as file:
        file.write("Orders of 2024, all shops, in €\n")
        for done in range(0, rows, GROUP_ROWS):
            orders = make_orders(min(GROUP_ROWS, rows - done), random)
            file.write(orders.to_csv(sep=";", index=False, header=done == 0))
            file.write("0000000001;0007;Köln\n")
            file.write("0000000002;0007;Halle; Saale;01/02/2024;1,00;0,0;no\n")


def predict_with_onnx(path: Path, rows: hr.Dataset) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    frame = pa.table(rows).to_pandas(date_as_object=False)
    inputs = {}
    for name in (each.name for each in session.get_inputs()):
        column = frame[name]
        if pd.api.types.is_datetime64_any_dtype(column):
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        if pd.api.types.is_numeric_dtype(column):
            inputs[name] = column.to_numpy(np.float64)
        else:
            inputs[name] = column.fillna("").to_numpy(object)
    return np.asarray(session.run(["probabilities"], inputs)[0])


def main(path: Path, folder: Path, memory: str) -> None:
    # The rest of the mess is found without help. One Dataset scans the file only once.
    orders = hr.Dataset(path, null_values=NULLS, bad_rows="skip")
    found = orders.describe()
    print(f"Rows: {found['rows']:,}, without {found['bad_rows']:,} broken lines")
    print("Columns:", ", ".join(f"{each['name']} ({each['type']})" for each in found["columns"]))

    train, test = orders.split(0.8, seed=1)
    learner = hr.GradientBoostedTrees(label="returned", ignore="order", num_trees=100)
    model = learner.train(train, memory=memory)
    model.save(folder / "model")
    print(f"Test AUC: {model.evaluate(test, memory=memory)['auc']:.4f}")
    model.report(test, folder / "report.html", memory=memory)

    model.export(folder / "model.onnx", format="onnx", memory=memory)
    rows = test.head(10_000)
    ours = model.predict_proba(rows, memory=memory)
    difference = np.abs(predict_with_onnx(folder / "model.onnx", rows) - ours).max()
    print(f"Largest difference in ONNX Runtime: {difference:.1e}")
    if not difference < 1e-5:
        raise SystemExit("The exported model does not agree.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="such a file (default: an invented one)")
    parser.add_argument("--rows", type=int, default=200_000, help="to invent (default: 200,000)")
    parser.add_argument("--memory", default="128MiB", help="default: 128MiB")
    parser.add_argument("--folder", type=Path, help="keeps the files (default: a temporary one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = args.folder or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        if not args.path:
            write_orders(work / "orders.csv", args.rows)
        main(args.path or work / "orders.csv", work, args.memory)
