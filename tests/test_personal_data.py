"""Marked keys, ids and rare values are planted in a table, and sought in all that leaves `root`."""

import base64
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from endpoint import client_of
from PIL import Image
from support import SMALL_TREES, command, derive, output_of, run_steps, serving, spec_file, spec_in, write_csv

from prefect_tensorflow.features import privacy
from prefect_tensorflow.features.encoders import vocabulary
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

ROWS = 300
MARK = "zqxj"
"""Part of every planted text. With four letters, it also shows among n-grams of characters."""
NUMBERS = {"a feature": 98765.4375, "a target": 876543.25, "an element": 7654.125, "a code": 31415926.0}
"""Each is the largest of its column, and is the same in 32 bits."""
MOMENT = "2031-07-19T13:17:19"
PAGES = ("/openapi.json", "/docs", "/model", "/metrics", "/health")
NETWORK = """
import keras
from prefect_tensorflow import CustomModel


class Net(CustomModel):
    def build(self, features, images, outputs):
        return keras.layers.Dense(outputs)(features)
"""
FAMILIES = {
    "auto": {"type": "auto", "folds": 2, "networks": {"hidden_units": [4]}},
    "trees": SMALL_TREES["model"],
    "linear": {"type": "linear"},
    "dnn": {"type": "dnn", "hidden_units": [4]},
    "cnn": {"type": "cnn"},
    "custom": {"type": "custom", "class": "marked_network:Net"},
}


def marked_table():
    """Columns of every type. Three rows have each marked number and each rare value."""
    random, rows = np.random.default_rng(0), range(ROWS)

    def with_rare(usual, rare):
        return [rare(row // 3) if row < 12 else usual[row % len(usual)] for row in rows]

    def with_largest(values, largest):
        return [largest] * 3 + list(values[3:])

    age = random.normal(40, 10, ROWS).round(2)
    salaries = (age * 100 + random.normal(0, 500, ROWS)).round(2)
    return {
        "ticket": [f"t-{MARK}-{row}" for row in rows],
        "email": [f"{MARK}{row}@{'ab'[row % 2]}.example.org" for row in rows],
        "name": [f"Name {MARK} {row % 10}" for row in rows],
        "customer_id": [f"c-{MARK}-{row % 10}" for row in rows],
        "contact": [f"{MARK}{row % 7}@example.org" for row in rows],
        "city": with_rare(["Oslo", "Lima", "Pune"], lambda n: f"{MARK}ville {n}"),
        "tags": with_rare(["red|tall", "blue", "red"], lambda n: f"red|{MARK}{n}|{MARK}{n}"),
        "remark": with_rare(["all is well", "call me back soon"], lambda n: f"ask {MARK} about it" if n == 1 else "no"),
        "visits": with_rare(["home shop", "home"], lambda n: "home" + f" {MARK}{n}" * 5),
        "age": with_largest(age, NUMBERS["a feature"]),
        "floor": with_largest(random.integers(1, 6, ROWS), int(NUMBERS["a code"])),
        "place": with_largest([f"[{x:.3f}, {y:.3f}]" for x, y in random.random((ROWS, 2))], "[7654.125, 0]"),
        "joined": with_largest([f"2020-{row % 12 + 1:02}-{row % 28 + 1:02}T09:00:00" for row in rows], MOMENT),
        # In the last rows, since the other marked numbers would otherwise predict it, which counts as a leak.
        "salary": with_largest(salaries[::-1], NUMBERS["a target"])[::-1],
    }


def planted(folder, family, by="rows"):
    """Writes the table with two bad rows, and returns the settings that learn from all of it that the family can."""
    table = marked_table()
    types = {"tags": "set", "remark": "text", "place": "vector", "visits": "sequence", "photo": "image"}
    features = [
        {"column": "age", "type": "number", "encoding": "piecewise"},
        {"column": "floor", "type": "number", "encoding": "min_max"},
        {"column": "floor", "type": "category"},
    ]
    if family in ("auto", "trees"):
        del table["visits"]
    if family == "cnn":
        for number in range(2):
            Image.new("L", (8, 8), 200 * number).save(folder / f"{MARK}{number}.png")
        table["photo"] = [f"{MARK}{row % 2}.png" for row in range(ROWS)]
    features += [{"column": name, "type": kind} for name, kind in types.items() if name in table]
    table["age"][20] = f"about {MARK}"
    with write_csv(folder / "data.csv", table).open("a") as file:
        file.write(f"t-{MARK}-short,row\n")
    (folder / "marked_network.py").write_text(NETWORK)
    return {
        "name": "marked",
        "target": "salary",
        "key": "ticket",
        "ignore": ["name"],
        "data__derive": derive(domain="split_part(email, '@', 2)", twice="floor * 2"),
        "data__max_bad_fraction": 0.05,
        "data__split": {"by": by},
        "features": features,
        "model": FAMILIES[family],
        "train": {"max_steps": 5, "xla": False},
        "evaluate": {"slices": ["city", "customer_id", "age"], "override": "only its files are of interest"},
    }


def trained(folder, **settings):
    """The folder of the SavedModel that these settings give, which `export` would copy."""
    candidate = output_of("train", spec := spec_in(folder, **settings))
    return Path((Workspace.of(spec) / candidate.files["saved_model.pb"].path).url).parent


def marks_in(content):
    """The planted values that these bytes hold: as text, as floats of either width, or in a chart's data URL."""
    charts = re.findall(rb";base64,([A-Za-z0-9+/]+=*)", content)
    content = b"\n".join([content, *map(base64.b64decode, charts)])
    seconds = float(np.datetime64(MOMENT).astype(np.int64))
    forms = {"a text": [MARK.encode()], "a time": [MOMENT[:10].encode(), b"%d" % seconds, struct.pack("<d", seconds)]}
    for name, number in NUMBERS.items():
        texts = [f"{number:.15g}", f"{int(number):,}"]
        forms[name] = [*map(str.encode, texts), struct.pack("<d", number), struct.pack("<f", number)]
    return {name for name, own in forms.items() if any(form in content for form in own)}


def marks_in_folder(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.name: marks for path in files if (marks := marks_in(path.read_bytes()))}


@pytest.mark.parametrize(
    ("family", "by"),
    [
        ("dnn", "rows"),
        *(pytest.param(name, "rows", marks=pytest.mark.long) for name in FAMILIES if name != "dnn"),
        pytest.param("trees", None, marks=pytest.mark.long, id="trees-found-roles"),
    ],
)
def test_no_planted_value_is_in_a_models_folder_its_pages_or_the_log(tmp_path, monkeypatch, messages, family, by):
    monkeypatch.syspath_prepend(tmp_path)
    spec = spec_in(tmp_path, **planted(tmp_path, family, by))
    result = run_steps(spec)
    assert result.status == "published", result.reason
    assert {"city", "contact", "customer_id", "domain"} <= set(result.features["category"])
    assert marks_in_folder(result.model) == {}
    assert marks_in("\n".join([*messages, result.model_dump_json()]).encode()) == set()
    with client_of(spec) as client:
        pages = {page: client.get(page).raise_for_status().content for page in PAGES}
    assert b"Lima" in pages["/openapi.json"] or b"Oslo" in pages["/openapi.json"] or b"Pune" in pages["/openapi.json"]
    assert {page: marks for page, content in pages.items() if (marks := marks_in(content))} == {}
    rejects = Path(result.rejects).read_text()
    assert f"about {MARK}" in rejects
    assert f"t-{MARK}-short,row" in rejects


def test_the_planted_values_are_found_in_a_model_that_does_not_hide_them(tmp_path, monkeypatch):
    monkeypatch.setattr(privacy, "MIN_ROWS", 1)
    monkeypatch.setattr(vocabulary, "_hashes", lambda texts: texts)
    monkeypatch.setattr(vocabulary, "_table_of", plain_table)
    found = marks_in_folder(trained(tmp_path, **planted(tmp_path, "linear")))
    assert found["statistics.json"] == {"a text", "a time", *NUMBERS}
    assert {"a text", "a code"} <= found["saved_model.pb"]
    assert marks_in(b"data:image/svg+xml;base64," + base64.b64encode(f"<text>{MARK}</text>".encode())) == {"a text"}


def plain_table(ids):
    with tf.init_scope():
        entries = tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int64)
        return tf.lookup.StaticHashTable(entries, vocabulary.UNKNOWN)


@pytest.mark.long
def test_no_planted_value_reaches_the_prefect_server(tmp_path, prefect_server):
    settings = planted(tmp_path, "linear") | {"name": "marked-runs"}
    spec = spec_file(tmp_path, **settings)
    later = marked_table() | {"city": [f"{MARK}town {row}" for row in range(ROWS)]}
    later["age"][30] = f"about {MARK}"
    write_csv(tmp_path / "later.csv", later)
    commands = [
        (["run", spec, "--set", "data.max_bad_fraction=0"], 2),
        (["run", spec], 0),
        (["predict", spec, tmp_path / "later.csv", "--output", tmp_path / "scores.csv"], 0),
        (["run", spec, "--set", "data.train=[data.csv, later.csv]"], 3),
    ]
    for arguments, status in commands:
        ended = command(*arguments, env=prefect_server.env, cwd=tmp_path)
        assert ended.returncode == status, ended.stdout + ended.stderr
    command("evaluate", spec, tmp_path / "later.csv", env=prefect_server.env)

    runs = prefect_server.runs_named("marked-runs")
    assert len(runs) == len(commands) + 1
    kinds = ("artifacts", "logs", "task_runs")
    sent = {kind: str([prefect_server.of_run(kind, run["id"]) for run in runs]) for kind in kinds}
    sent |= {"flow_runs": str(runs), "events": str(prefect_server.api("events/filter"))}
    assert 'line 22: the value in column "age" is not a number' in sent["artifacts"].replace("\\", "")
    assert {kind: marks for kind, text in sent.items() if (marks := marks_in(text.encode()))} == {}


def test_the_default_model_does_not_remember_the_target_of_a_single_row(tmp_path):
    random = np.random.default_rng(0)
    ages, zones = np.divmod(random.choice(60 * 40, 600, replace=False), 40)
    salaries, rows = random.normal(60_000, 15_000, 600).round(), random.choice([1, 3], 600, p=[0.7, 0.3])
    people = {"age": ages + 20, "zone": np.char.add("z", zones.astype(str))}
    write_csv(tmp_path / "data.csv", {n: np.repeat(v, rows) for n, v in (people | {"salary": salaries}).items()})
    model = trained(tmp_path, target="salary", model=FAMILIES["auto"])
    predictions = np.array(serving(model)(**people)["prediction"])
    assert np.corrcoef(predictions[rows == 1], salaries[rows == 1])[0, 1] < 0.4
