"""Files, Python and HTTP give one answer, also for the models of the first release."""

import base64
import csv
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from endpoint import client_of
from stored import differences
from support import REPOSITORY, customers, derive, long, new_run, run_steps, spec_in, write_csv

from prefect_tensorflow import InvalidDataError, InvalidSpecError, Spec, load_model
from prefect_tensorflow.serving.parsed_rows import gathered
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict

pytestmark = pytest.mark.slow

AWKWARD = [
    None,
    "",
    " NA ",
    "12.0",
    12,
    1e30,
    -0.5,
    True,
    "=1+1",
    "ünknown 😀",
    ["a", "b"],
    [[1]],
    "2024-02-30",
    "a\0b",
]


def awkward_rows(usual, columns):
    """Each odd value once in each column."""
    return [usual, *(usual | {column: value} for column in columns for value in AWKWARD)]


def from_file(spec, folder, rows, **options):
    (folder / "in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    spec = spec.model_copy(update={"data": spec.data.model_copy(update={"max_bad_fraction": 1})})
    predict(new_run(spec), [str(folder / "in.jsonl")], str(folder / "out.jsonl"), **options)
    return list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))


def assert_one_answer(spec, folder, usual):
    model = load_model(spec)
    rows = awkward_rows(usual, model.columns)
    with client_of(spec) as client:
        over_http = client.post("/predict", json={"rows": rows}).json()["predictions"]
        example = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
        answer = client.post("/predict", json=example["application/json"]["example"]).json()
        assert answer["predictions"][0]["error"] is None
    by_file, in_python = from_file(spec, folder, rows), model.predict(rows)
    assert by_file[0]["error"] is None
    for answers in zip(by_file, in_python, over_http, strict=True):
        # An error names its place, and over HTTP a path is refused where a file would be looked for.
        first, *others = (answer | {"error": bool(answer["error"])} for answer in answers)
        assert differences([first, first], others, 1e-4) == []
    return by_file


def assert_rows_stand_alone(model, usual):
    """A value of another form than its neighbours' is read as it is by itself."""
    others = {"plan": np.nan, "remark": np.nan, "tags": np.nan, "place": [1, 2], "age": "1,234"}
    rows = [usual, *(usual | {name: value} for name, value in others.items() if name in model.columns)]
    if "photo" in usual:
        rows += [usual | {"photo": base64.b64decode(usual["photo"])}, usual | {"photo": np.nan}]
    together, alone = model.predict(rows), list(map(model.predict, rows))
    assert [bool(answer.pop("error")) for answer in together] == [row.get("age") == "1,234" for row in rows]
    assert differences(together, [{name: answer[name] for name in together[0]} for answer in alone], 1e-4) == []


@pytest.mark.parametrize("family", ["dnn", *map(long, ["regression", "cnn", "word2vec", "seq2seq", "ctc"])])
def test_a_released_model_of_each_objective_answers_alike_and_can_be_judged(tmp_path, family):
    with tarfile.open(REPOSITORY / "tests" / "fixtures" / "format-1-families.tar.gz") as archive:
        archive.extractall(tmp_path, [m for m in archive if m.name.startswith(f"{family}/")], filter="data")
    spec, (data,) = Spec.load(tmp_path / family / "spec.yaml"), (tmp_path / family).glob("[dc]*[as].[ct]*")
    with open(data) as file:
        usual = {"text": next(file)} if family == "word2vec" else next(csv.DictReader(file))
    assert_one_answer(spec, tmp_path, usual | ({"place": json.loads(usual["place"])} if "place" in usual else {}))
    assert_rows_stand_alone(load_model(spec), usual)
    if family in ("dnn", "regression", "cnn"):
        assert load_model(spec).predict(usual, explain=1)["reason_1"] in usual
    result = evaluate_version(new_run(spec), [str(data)])
    assert result.metrics.keys() >= result.published_metrics.keys()
    assert result.rows.test == result.rows.read >= 60


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """A model with a class, a number with an interval and labels as its targets, and a derived feature."""
    folder, table = tmp_path_factory.mktemp("several"), customers(600)
    topics = [f"{plan}|{'old' if age > 40 else 'young'}" for plan, age in zip(table["plan"], table["age"], strict=True)]
    table |= {"id": range(600), "topics": topics, "spend": [3 * age for age in table["age"]]}
    write_csv(folder / "data.csv", table | {"since": [f"{n % 28 + 1}/3/2024" for n in range(600)]})
    data = {"train": "data.csv", "fields": [{"column": "topics", "type": "set"}], "derive": derive(busy="visits > 5")}
    settings = {"model": "linear", "key": "id", "predictions": {"interval": 0.8}, "train__max_steps": 300}
    settings["checks__leakage"] = "ignore"  # `spend` is computed from `age`.
    spec = spec_in(folder, target=["churned", "spend", "topics"], data=data, **settings)
    assert run_steps(spec).version == 1
    return spec, load_model(spec)


ROW = {"id": "007", "age": 55.1, "plan": "basic", "visits": 3, "since": "2024-03-02"}


def test_a_model_of_several_targets_answers_alike(several, tmp_path):
    answers = assert_one_answer(several[0], tmp_path, ROW)
    assert answers[0]["key"] == "007"
    assert answers[0]["churned/prediction"] == "yes"
    assert answers[0]["topics/prediction"] == "basic|old"
    assert sum(bool(answer["error"]) for answer in answers) in range(len(AWKWARD), len(answers) // 2)


def test_python_gives_what_it_is_given_and_threads_share_a_model(several, messages):
    model = several[1]
    expected = model.predict(ROW)
    respelled = ROW | {"age": np.float32(55.1), "visits": np.int8(3), "since": pd.Timestamp("2024-03-02")}
    answers = model.predict([respelled, ROW | {"since": "2/3/2024", "age": "55.1"}])
    assert differences([expected] * 2, answers, 1e-5) == []
    assert model.predict(pa.Table.from_pylist([ROW])).to_pylist() == [expected]
    frame = model.predict(pd.DataFrame([ROW, ROW | {"age": "old", "plan": pd.NA}], index=[7, 3]))
    assert frame.loc[7, "spend/prediction"] == pytest.approx(expected["spend/prediction"])
    assert frame.loc[3, "error"] == 'row 2: "old" in column "age" is not a number'
    assert model.predict([]) == []
    assert model.predict([ROW, 5])[1]["error"] == 'row 2: "5" is no mapping of columns to values'
    assert [model.predict(ROW | {"age": age})["error"] for age in ([[1]], "1,234")] == [
        'row 1: "[[1]]" in column "age" holds lists or objects within a list',
        'row 1: "1,234" in column "age" may have a decimal mark or a thousands mark. Write it as a plain number',
    ]
    assert "not valid Unicode" in model.predict([ROW, ROW | {"\ud800": 1}])[1]["error"]
    columns = {name: [value] * 2 for name, value in ROW.items()}
    assert model.predict(columns | {"age": [55.1, "55.1"]})["error"].null_count == 2
    beyond_arrow = pd.DataFrame(columns | {"serial": [10**30, 1]}).set_index("id", drop=False)
    assert model.predict(beyond_arrow)["key"].tolist() == ["007"] * 2
    with pytest.raises(InvalidDataError, match='"since" has 2, "age" has 1'):
        model.predict(columns | {"age": [1]})
    with pytest.raises(InvalidDataError, match='lacks "age"'):
        model.predict([{name: value for name, value in ROW.items() if name != "age"}])
    model.predict([ROW | {"plan": "gold"}])
    assert 'never saw in training, such as "gold"' in messages[-1]

    rows = [ROW | {"age": age} for age in range(20, 84)]
    with ThreadPoolExecutor(8) as pool:
        assert differences(model.predict(rows), list(pool.map(model.predict, rows)), 1e-4) == []


def test_kept_columns_are_copied_as_written_also_beside_an_error(several, tmp_path):
    rows = [ROW | {"zip": "02134", "tags": ["a"]}, ROW | {"zip": "=A1", "age": "old"}, 5, ROW | {"zip": None}]
    answers = from_file(several[0], tmp_path, rows, keep=["zip", "age", "tags"], explain=1)
    assert [(a["zip"], a["age"], bool(a["error"])) for a in answers] == [
        ("02134", "55.1", False),
        ("=A1", "old", True),
        (None, None, True),
        (None, "55.1", False),
    ]
    assert answers[0]["tags"] == '["a"]'
    assert answers[0]["spend/reason_1"] == "age"
    assert answers[0]["spend/effect_1"] > 20
    for options, message in [
        ({"keep": ["zipp"]}, 'has no column "zipp". Did you mean "zip"'),
        ({"keep": ["error"]}, 'a column "error" of their own'),
        ({"version": 2}, "The versions there are 1"),
    ]:
        with pytest.raises((InvalidDataError, InvalidSpecError), match=message):
            from_file(several[0], tmp_path, rows, **options)


def test_the_first_reason_is_a_true_cause_and_an_ignored_column_has_no_effect(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    table = {name: random.normal(size=2000).round(2) for name in ("up", "down", "noise", "other")}
    table |= {"kind": random.choice(list("abc"), 2000), "place": random.choice(list("xyz"), 2000), "same": [1] * 2000}
    score = 2 * table["up"] - 2 * table["down"] + 3 * (table["kind"] == "a") + random.logistic(size=2000)
    write_csv(tmp_path / "data.csv", table | {"churned": np.where(score > 1, "yes", "no")})
    spec = spec_in(tmp_path, model="trees", train={})
    model, frame = load_model(run_steps(spec).model), pd.DataFrame(table)[:500].assign(same=range(500))
    answers = model.predict(frame, explain=7)
    assert answers["reason_1"].isin(["up", "down", "kind"]).mean() > 0.95
    assert "same" in model.columns
    assert "same" not in answers.filter(like="reason").to_numpy()
    by_up = answers["reason_1"] == "up"
    assert np.mean(np.sign(answers["effect_1"][by_up]) == np.sign(frame["up"][by_up])) > 0.9

    asked, scorer = [], model._predictor.scorer
    monkeypatch.setattr(
        scorer, "predict", lambda rows, real=scorer.predict: asked.append(len(rows["up"])) or real(rows)
    )
    rows = frame.to_dict("records")
    in_python = model.predict(rows, explain=3)
    assert sum(asked) <= 10 * len(rows)  # The rows' own predictions included.
    assert differences(in_python[:20], [model.predict(row, explain=3) for row in rows[:20]], 1e-4) == []
    assert differences(in_python[250:], from_file(spec, tmp_path, rows[250:], explain=3), 1e-4) == []


def test_the_fast_path_changes_no_answer(stored, tmp_path, monkeypatch):
    model, usual = load_model(stored), {"age": 41.5, "plan": "pro", "visits": 3}
    odd = [*AWKWARD, -0.0, 2**60, 3.0000001, float("inf"), " pro", "basic"]
    rows = [usual, *(usual | {column: value} for column in usual for value in odd)]
    rows += [usual | {" age": 3}, usual | {"note": 3}]
    by_shortcut = list(map(model.predict, rows))
    assert 5 < sum(model._predictor._fast_path.inputs([row]) is not None for row in rows) < 20
    monkeypatch.setattr(model._predictor, "_fast_path", None)
    assert list(map(model.predict, rows)) == by_shortcut


def test_the_fast_path_changes_no_answer_or_logged_value_for_keys_nulls_and_small_frames(tmp_path, monkeypatch):
    write_csv(tmp_path / "data.csv", customers() | {"id": range(400)})
    run_steps(spec := spec_in(tmp_path, key="id", train__max_steps=30))
    model, usual = load_model(spec), {"id": 7, "age": 41.5, "plan": "pro", "visits": 3}
    predictor, types = model._predictor, {"age": pa.float64(), "plan": pa.string()}
    rows = [usual | {"id": "A7"}, usual, *(usual | {name: None} for name in usual), dict.fromkeys(usual)]
    frame = pd.DataFrame(rows[1:])
    assert predictor._fast_path.inputs(rows)
    assert predictor._fast_path.inputs(pa.Table.from_pylist(rows[1:]))

    def answers():
        logged = gathered(predictor.in_memory(rows).parsed, types)
        return model.predict(rows), model.predict(frame).to_json(), model.predict(frame[:1]).to_json(), logged

    by_shortcut = answers()
    monkeypatch.setattr(predictor, "_fast_path", None)
    assert answers() == by_shortcut
