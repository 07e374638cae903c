"""CSV as people save it gives the table of the clean file, or says which option settles it."""

import bz2
import csv
import datetime
import gzip
import io
import json
import random

import pyarrow as pa
import pytest

import headrace as hr
from tests.python.support import error_of, fingerprint, fit, run, train

NAMES = ["price", "day", "town", "zip", "count", "y"]
TOWNS = ["Zürich", "Lyon", 'The "Hook"', "a, b; c|d", "two\nlines", "€ zone", "x::y"]
DATES = {
    "iso": "%Y-%m-%d",
    "dmy": "%d/%m/%Y",
    "mdy": "%-m/%-d/%Y",
    "dots": "%d.%m.%Y",
    "short": "%m/%d/%y",
    "excel": "%-d-%b-%y",
    "words": "%B %-d, %Y",
    "weekday": "%a, %d %b %Y",
    "slashes": "%Y/%-m/%-d",
}


def make_rows(count, seed=0):
    draw = random.Random(seed)
    rows = []
    for i in range(count):
        price, town = round(draw.uniform(-5, 900), 2), draw.choice(TOWNS)
        day = datetime.date(2023, 1, 25) + datetime.timedelta(draw.randrange(500) * (i > 0))
        label = int(price / 300 + len(town) / 4 + day.month / 6 + draw.random() > 4.5)
        zip_code = "007" if i == 0 else draw.choice(["007", "7", "68e01234", "01"])
        rows.append([price, day, town, zip_code, None if i % 7 == 3 else i, label])
    return rows


ROWS = make_rows(300)


def save(path, rows=ROWS, **form):
    separator, end = form.get("separator", ","), form.get("end", "\n")

    def spell(value):
        if isinstance(value, float):
            text = str(value).replace(".", form.get("decimal", "."))
        elif isinstance(value, datetime.date):
            text = value.strftime(DATES[form.get("dates", "iso")])
        else:
            text = form.get("null", "") if value is None else str(value)
        if (
            separator in text
            or set(text) & set('"\n')
            or (form.get("quoted") and value is not None)
        ):
            return '"' + text.replace('"', '""') + '"'
        return text

    lines = [separator.join(map(spell, row)) for row in rows]
    if form.get("empty_rows"):
        lines[2:2] = ["", separator * 5]
        lines += [separator * 5] * 2
    header = [] if form.get("headless") else [separator.join(NAMES)]
    title = [line.replace("~", separator) for line in form.get("title", [])]
    data = (end.join(title + header + lines) + form.get("last", end)).encode(
        form.get("encoding", "utf-8")
    )
    path.write_bytes(form.get("pack", bytes)(data))
    return path


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def two_members(data):
    return gzip.compress(data[:100]) + gzip.compress(data[100:])


def rows_of(data):
    return [list(row.values()) for row in pa.table(data).to_pylist()]


def written(tmp_path, text, **options):
    path = tmp_path / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return hr.Dataset(path, **options)


TITLES = [
    ["Sales report", ""],
    ["Sales report~~~~~", "Exported~2024-01-05~~~~", "~~~~~"],
    ["# by hand"],
]
CHOICES = {
    "separator": [";", "\t", "|", "::"],
    "end": ["\r\n", "\r"],
    "last": [""],
    "encoding": ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"],
    "null": ["NA", "?", "null", "#N/A", "\\N"],
    "dates": list(DATES),
    "title": TITLES,
    "quoted": [True],
    "empty_rows": [True],
    "pack": [gzip.compress, zstd, bz2.compress, two_members],
}
FORMS = [({name: value}, {}) for name, values in CHOICES.items() for value in values] + [
    ({"separator": ";", "decimal": ","}, {}),
    ({"separator": ";", "title": ["sep=;"]}, {}),
    ({"decimal": ","}, {"decimal": "comma"}),
    ({"separator": "§"}, {"separator": "§"}),
    ({"separator": " "}, {"separator": " "}),
    ({"headless": True}, {"column_names": NAMES}),
    ({"headless": True, "title": ["Sales"]}, {"column_names": NAMES, "skip_rows": 1}),
    ({}, {"column_names": NAMES}),
    ({"title": ['A "title', "of, two lines"]}, {"skip_rows": 2}),
    ({"null": "-999"}, {"null_values": [-999]}),
    ({"encoding": "gb18030"}, {"encoding": "GB18030"}),
    ({"encoding": "cp1252"}, {"encoding": "windows-1252"}),
]


@pytest.fixture(scope="module")
def clean_model(tmp_path_factory):
    return fingerprint(fit(save(tmp_path_factory.mktemp("clean") / "t.csv"), num_trees=5))


@pytest.mark.parametrize(("form", "options"), FORMS, ids=lambda given: "-".join(given))
def test_each_form_gives_the_rows_and_the_model_of_the_clean_file(
    tmp_path, clean_model, form, options
):
    data = hr.Dataset(save(tmp_path / "t.csv", **form), **options)
    assert rows_of(data) == ROWS
    assert fingerprint(fit(data, num_trees=5)) == clean_model


@pytest.mark.parametrize("seed", range(150))
def test_any_mixture_of_forms_gives_the_rows(tmp_path, seed):
    draw = random.Random(seed)
    rows = make_rows(draw.randrange(4, 60), seed)
    parts = [rows] if draw.random() < 0.7 else [rows, rows]
    form = {name: draw.choice(values) for name, values in CHOICES.items() if draw.random() < 0.5}
    if form.get("separator") and draw.random() < 0.5:
        form["decimal"] = ","
    for i, part in enumerate(parts):
        save(tmp_path / f"{i}.csv", part, **form)
        form |= {"end": "\r\n", "pack": gzip.compress}
    data = hr.Dataset(tmp_path)
    assert list(data.schema) == NAMES
    assert rows_of(data) == [row for part in parts for row in part]


def test_a_large_packed_file_is_parsed_in_pieces(tmp_path):
    out = io.StringIO()
    rows = [[i, f"é\n{i}" * 9] for i in range(90_000)]
    csv.writer(out).writerows([["n", "text"], *rows])
    assert rows_of(written(tmp_path, gzip.compress(out.getvalue().encode("utf-16"), 1))) == rows


def test_times_of_day_as_spreadsheets_write_them(tmp_path):
    data = written(tmp_path, "t\n12/31/2024 12:05 AM\n1/2/2024 8:05:09 pm\n1/2/2024 13:00\n")
    times = [(2024, 12, 31, 0, 5), (2024, 1, 2, 20, 5, 9), (2024, 1, 2, 13)]
    assert rows_of(data) == [[datetime.datetime(*time)] for time in times]


def test_one_column_of_dates_settles_another(tmp_path):
    data = written(tmp_path, "a,b\n01/02/2024,13/02/2024\n")
    assert rows_of(data) == [[datetime.date(2024, 2, 1), datetime.date(2024, 2, 13)]]
    data = written(tmp_path, "a\n24-02-01\n", date_order="ymd")
    assert rows_of(data) == [[datetime.date(2024, 2, 1)]]
    assert written(tmp_path, "a,b\n1.2.3,10-11-12\n1.10.12,1-2-30\n").schema == {
        "a": "text",
        "b": "text",
    }


@pytest.mark.parametrize(
    ("text", "cause", "flag", "value"),
    [
        (
            "x,y\n01/02/2024,a\n03/04/2024,b\n",
            "line 2: column 'x' holds '01/02/2024'",
            "date-order",
            "dmy",
        ),
        ("x;y\n1,234;a\n5;b\n", "line 2: column 'x' holds '1,234'", "decimal", "comma"),
        ("x;y\n1.234;a\n5;b\n", "line 2: column 'x' holds '1.234'", "decimal", "comma"),
        ('x\ty\n1\t"Al" Y\n2\t"b\n', "closing quote", "quotes", "no"),
        ("1.5,a\n2.5,b\n", "no header", "column-names", "x,y"),
        ("Title\nx,y\nred,a\nblue,b\n", "line 1: found 1 field", "skip-rows", "1"),
        ("x y\n1 a\n2 b\n", "no label column", "separator", " "),
        ("x,y\n1,a\n2\n3,b\n", "line 3: found 1 field", "bad-rows", "skip"),
        ("x,x\n1,a\n3,b\n", "two columns named 'x'", "column-names", "x,y"),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(tmp_path, text, cause, flag, value):
    (tmp_path / "t.csv").write_text(text)
    message = error_of(train(tmp_path / "t.csv", tmp_path / "model", status=1))
    assert cause in message
    assert f"--{flag}" in message
    train(tmp_path / "t.csv", tmp_path / "model", **{flag: value})
    run("predict", tmp_path / "model", tmp_path / "t.csv", **{flag: value})


def test_inspect_shows_each_guess_and_each_doubt(tmp_path):
    form = {
        "separator": ";",
        "decimal": ",",
        "dates": "dmy",
        "encoding": "cp1252",
        "empty_rows": True,
    }
    path = save(tmp_path / "t.csv.gz", **form, title=TITLES[0], pack=gzip.compress)
    found = json.loads(run("inspect", path, json=True).stdout)
    assert found == hr.Dataset(path).describe()
    assert "NA" in found["read"].pop("null_values")
    read = {"encoding": "windows-1252", "separator": ";", "skip_rows": 2, "header": "yes"}
    read |= {"decimal": "comma", "date_order": "dmy"}
    assert found["read"] == read | {"compression": "gzip"}
    assert (found["rows"], found["empty_rows"], found["bad_rows"]) == (300, 3, 0)
    assert rows_of(hr.Dataset(path, **read)) == ROWS
    assert "--date-order" in written(tmp_path, "a\n01/02/2024\n").describe()["columns"][0]["note"]


def test_a_column_that_one_value_has_made_text_is_refused_by_that_value(tmp_path):
    model = hr.GradientBoostedTrees(label="y").train({"x": [0.5, 1.5] * 50, "y": [0, 1] * 50})
    with pytest.raises(hr.DataError, match=r"line 22: column 'x' holds '-'.*null_values"):
        model.predict(written(tmp_path, "x;y\n" + "905,31;1\n" * 20 + "-;0\n"))


def test_every_guess_can_be_overridden(tmp_path):
    text = "code,n,d\nNA,007,1.234\n?,12,2.000\n"
    assert rows_of(written(tmp_path, text)) == [[None, "007", 1.234], [None, "12", 2.0]]
    data = written(tmp_path, text, null_values="?", column_types={"n": int}, decimal="comma")
    assert rows_of(data) == [["NA", 7, 1234.0], [None, 12, 2000.0]]
    assert rows_of(written(tmp_path, text, null_values=[], column_types=["*:text"]))[1] == [
        "?",
        "12",
        "2.000",
    ]
    assert written(tmp_path, text, header=False).schema == dict.fromkeys(
        ["column_1", "column_2", "column_3"], "text"
    )
    assert rows_of(written(tmp_path, 'a\n"b\nc"\n', quotes=False)) == [['"b'], ['c"']]
    assert list(written(tmp_path, "17,4\n1,2\n", header=True).schema) == ["17", "4"]
    assert rows_of(written(tmp_path, "a\nr1,5\n", header=True, column_names=["row", "a"])) == [
        ["r1", 5]
    ]
    assert rows_of(written(tmp_path, "a,b\n,\n1,2\n", empty_rows="keep")) == [[None, None], [1, 2]]
    assert rows_of(written(tmp_path, b"a\n\xe9\n", encoding="utf-8")) == [[b"\xe9"]]


@pytest.mark.parametrize("seed", range(10))
def test_skipping_bad_rows_keeps_every_good_one(tmp_path, seed, capfd):
    draw = random.Random(seed)
    bad = ["1", "1,2,3", '1,"open', '1,"a"b', "oops,x"]
    lines, good = ["n,text"], []
    for i in range(draw.choice([50, 400_000])):
        lines.append(f'{i},"row {i}"')
        good.append(i)
        if i % 49_999 == 7 or (i < 50 and draw.random() < 0.2):
            lines.append(draw.choice(bad))
    count = len(lines) - len(good) - 1
    options = {"bad_rows": "skip", "column_types": {"n": "integer"}}
    data = written(tmp_path, "\n".join(lines), **options, max_bad_rows=count)
    assert pa.table(data)["n"].to_pylist() == good
    assert data.describe()["bad_rows"] == count
    first = next(i for i, line in enumerate(lines) if line in bad) + 1
    assert f"Skipped {count} bad line" in (said := capfd.readouterr().err)
    assert f"line {first}:" in said
    with pytest.raises(hr.DataError, match=f"More than {count - 1} lines.*max_bad_rows"):
        len(hr.Dataset(tmp_path / "t.csv", **options, max_bad_rows=count - 1))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (gzip.compress(b"a\n" + b"12345\n" * 99_999)[:-20], {}, "gzip: it is cut short"),
        (b"\x1f\x8b\x08nonsense", {}, "as gzip"),
        ("a\n1\n".encode("utf-16") + b"\x00", {}, "line 3: the text is not valid utf-16le"),
        (b"a\nb\n\xff\xff\n", {"encoding": "shift_jis"}, "line 3: the text is not valid shift_jis"),
        ("a,b\n1,2\n", {"column_names": ["x"]}, "found 2 fields.*column_names has 1"),
        ("a\n1\n1.5\n", {"column_types": {"a": int}}, "line 3: column 'a' holds '1.5'"),
        ("age\n1\n", {"column_types": {"aeg": int}}, "Did you mean 'age'"),
        ("a," * 150_000 + "a\n", {}, "150,001 columns, and the limit is 100,000"),
        ("a\n" + "x" * (9 << 20), {}, "longer than 8MiB"),
    ],
    ids=range(9),
)
def test_damage_and_limits_are_named(tmp_path, text, options, message):
    with pytest.raises(hr.DataError, match=message):
        len(written(tmp_path, text, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"separator": '"'},
        {"encoding": "klingon"},
        {"column_types": "a:int128"},
        {"column_types": "a"},
        {"seperator": ";"},
        {"skip_rows": -1},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_at_once(tmp_path, options):
    with pytest.raises(hr.OptionError, match=next(iter(options))):
        written(tmp_path, "a\n1\n", **options)


def test_the_cache_tells_ways_of_reading_apart(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "01/02/2024,a\n02/01/2024,b\n" * 50)
    for order, expected in (("dmy", "a"), ("mdy", "b")):
        train(tmp_path / "t.csv", tmp_path / "model", date_order=order, cache=tmp_path / "cache")
        assert hr.Model.load(tmp_path / "model").predict({"x": [datetime.date(2024, 2, 1)]}) == [
            expected
        ]


def test_counting_says_so_once(tmp_path, capfd):
    data = written(tmp_path, "a\n1\n2\n")
    assert len(hr.Loader(data, 1)) == len(data) == len(hr.Loader(data, 1)) == 2
    assert capfd.readouterr().err.count("Counting the rows") == 1
