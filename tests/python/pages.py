"""The code in the pages, and the files that it speaks of."""

import re

import numpy as np

from tests.python.support import ROOT, make_table, write


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return "\n".join(found)


def write_clicks(folder):
    for seed, name in enumerate(["clicks/0.parquet", "clicks/1.parquet", "test.csv"]):
        rows = make_table(1000, seed)
        table = {"id": np.arange(1000), "price": rows["a"], "city": rows["city"]}
        write(table | {"shop_id": rows["count"], "clicked": rows["y"]}, folder / name)
