"""Experiments from end to end: what they report, and what they leave alone."""

import json
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shop_data
from support import (
    REPOSITORY,
    SMALL_TREES,
    customers,
    derive,
    files_in,
    new_run,
    output_of,
    published,
    run_steps,
    spec_file,
    spec_in,
    write_csv,
)

from prefect_tensorflow import InvalidDataError, InvalidSpecError, StepFailedError, experiment, load_split
from prefect_tensorflow.cli import main
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.runs import Run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(Run, "__init__", partialmethod(Run.__init__, in_process=True))


def tried(folder, folds=2, **settings):
    return experiment(spec_in(folder, **SMALL_TREES | settings), folds=folds)


def on_frame(frame, folder, **settings):
    return experiment(frame, folds=2, target="churned", root=str(folder / "runs"), **SMALL_TREES | settings)


def folds_by_id(result):
    return result.to_pandas().set_index("id")["fold"].sort_index()


def test_the_metrics_are_those_of_the_predictions_which_start_with_the_worst(folder):
    result = tried(folder, folds=3)
    frame = result.to_pandas()
    assert list(frame) == [
        *("churned", "prediction", "probability_no", "probability_yes", "loss", "fold", "age", "plan", "visits")
    ]
    assert [fold.rows for fold in result.folds] == frame["fold"].value_counts().sort_index().tolist()
    assert result.metrics["accuracy"] == pytest.approx((frame["churned"] == frame["prediction"]).mean())
    assert result.metrics["log_loss"] == pytest.approx(frame["loss"].mean())
    assert 0.85 < result.intervals["auc"][0] < result.metrics["auc"] < result.intervals["auc"][1]
    assert frame["loss"].is_monotonic_decreasing
    assert list(result.importances)[-1] == "visits"
    assert result.change is None
    assert not result.warnings


def test_the_change_is_paired_and_an_unchanged_experiment_is_not_made_again(folder, capsys):
    first, second = tried(folder), tried(folder, ignore=["age"])
    change = second.change["auc"]
    assert change.value == pytest.approx(second.metrics["auc"] - first.metrics["auc"])
    assert change.interval[0] < change.value < change.interval[1] < 0
    assert second.comparison.startswith("Worse than experiment 1: auc went from 0.9")

    before = files_in(folder / "runs/model/experiments/steps")
    again = tried(folder, ignore=["age"])
    assert again.model_dump() == second.model_dump() | {"status": "unchanged"}
    assert files_in(folder / "runs/model/experiments/steps") == before

    back = tried(folder)
    assert back.predictions == first.predictions
    assert back.change["auc"].verdict == "better"
    assert main(["history", str(spec_file(folder)), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["experiments"]
    assert [each["metrics"] for each in listed] == [first.metrics, second.metrics, first.metrics]
    assert listed[1]["differences"] == ['ignore is ["age"], and was the default']
    assert main(["history", str(spec_file(folder))]) == 0
    assert f'{change.value:.4f} worse   ignore is ["age"]' in capsys.readouterr().out


def test_the_test_rows_are_those_of_a_run_and_their_targets_change_nothing(tmp_path):
    columns = customers(id=[f"c{number}" for number in range(400)])
    write_csv(tmp_path / "one/data.csv", columns)
    first = tried(tmp_path / "one")
    spec = spec_in(tmp_path / "one", **SMALL_TREES)
    output_of("preprocess", spec)
    test_ids = {value.decode() for batch in load_split(spec, "test") for value in batch["id"].numpy()}
    assert test_ids == set(columns["id"]) - set(folds_by_id(first).index)
    assert len(test_ids) > 20

    flipped = {"yes": "no", "no": "yes"}
    labels = [flipped[y] if id in test_ids else y for id, y in zip(columns["id"], columns["churned"], strict=True)]
    write_csv(tmp_path / "other/data.csv", columns | {"churned": labels})
    second = tried(tmp_path / "other")
    assert second.to_arrow() == first.to_arrow()
    assert second.model_dump(exclude={"predictions"}) == first.model_dump(exclude={"predictions"})


def test_noise_gets_the_score_of_chance_although_the_model_could_learn_it_by_heart(tmp_path):
    random = np.random.default_rng(0)
    noise = {f"x{number}": random.normal(size=1500) for number in range(5)}
    noise |= {"town": random.integers(400, size=1500).astype(str), "churned": random.choice(["no", "yes"], 1500)}
    result = on_frame(
        noise | {"town": np.char.add("t", noise["town"])},
        tmp_path,
        model={"type": "trees", "learning_rate": 0.5},
        train={},
        predictions={"threshold": {"recall": 0.8}},
    )
    assert result.intervals["auc"][0] < 0.5 < result.intervals["auc"][1]
    assert result.warnings == ["The model is no better than a guess that ignores its input."]


def test_rows_keep_their_folds_when_a_frame_gains_loses_or_changes_columns_or_rows(tmp_path):
    frame = pd.DataFrame(customers(id=[f"c{number}" for number in range(400)]))
    folds = folds_by_id(on_frame(frame, tmp_path))

    wider = on_frame(pl.from_pandas(frame.assign(decade=frame["age"] // 10)), tmp_path)
    assert wider.differences == ['new column "decade"']
    assert "decade" in wider.importances
    assert folds_by_id(wider).equals(folds)

    filtered = on_frame(pa.table(frame), tmp_path, data={"where": "visits > 2", "derive": derive(old="age > 40")})
    assert folds_by_id(filtered).equals(folds[folds_by_id(filtered).index])

    narrower = on_frame(frame.drop(columns="plan"), tmp_path)
    common = folds_by_id(narrower).index.intersection(folds_by_id(filtered).index)
    copies = frame["id"][frame.duplicated(["age", "visits"], keep=False)]  # Without the column they must share a fold.
    assert folds_by_id(narrower)[common.difference(copies)].equals(folds[common.difference(copies)])
    assert narrower.change["auc"].verdict == "worse"
    assert f"on the {len(common)} rows that both have" in narrower.comparison


def test_it_says_when_two_experiments_cannot_be_compared(folder):
    tried(folder)
    write_csv(folder / "data.csv", customers(seed=1))
    other_rows, other_target = tried(folder), tried(folder, target="plan")
    assert other_rows.change is None
    assert other_rows.comparison.startswith("It cannot be compared with experiment 1: too few of its rows")
    assert other_target.change is None
    assert other_target.comparison == 'It cannot be compared with experiment 2: it predicted "churned".'


def test_a_leak_and_copies_across_folds_are_warned_of(tmp_path):
    columns = {name: values * 2 for name, values in customers(200).items()}
    columns |= {"refund": [int(y == "yes") for y in columns["churned"]], "noise": np.linspace(0, 1, 400)}
    write_csv(tmp_path / "data.csv", columns)
    (leak,) = tried(tmp_path).warnings
    assert leak.startswith('"refund" alone gives the target away.')
    (copies,) = tried(tmp_path, ignore=["refund", "noise"]).warnings
    assert "flatters the scores" in copies


def test_a_monotone_number_that_the_rows_go_against_is_warned_of(tmp_path):
    sizes = np.random.default_rng(0).normal(size=(3, 400))
    frame = pd.DataFrame({"size": sizes[0], "age": sizes[1], "price": sizes.sum(axis=0)})
    features = [{"column": "size", "type": "number", "monotone": "decreasing"}]
    result = experiment(frame, target="price", features=features, root=str(tmp_path), **SMALL_TREES)
    assert any('"size" is monotone decreasing' in warning for warning in result.warnings)


def test_it_works_beside_a_run_and_changes_nothing_of_the_model(tmp_path):
    spec, root = published(tmp_path, **SMALL_TREES), tmp_path / "runs/model"

    def of_runs():
        return {path: (root / path).read_bytes() for path in files_in(root) if not path.startswith(("lease", "exper"))}

    before = of_runs()
    write_csv(tmp_path / "wider.csv", customers(score=np.linspace(0, 1, 400)))
    with new_run(spec).writing():
        result = tried(tmp_path, data={"train": "wider.csv"})
    assert of_runs() == before
    assert any('lacks "score"' in note for note in result.notes)
    again = run_steps(spec)
    assert again.status == "unchanged"
    assert result.rows == again.rows.train + again.rows.validation
    assert "<strong>Unchanged: version 1 stays current.</strong>" in again._repr_html_()


def test_the_test_rows_of_runs_stay_out_when_columns_are_edited_or_else_it_stops(tmp_path):
    columns = customers(score=np.random.default_rng(1).normal(size=400))
    write_csv(tmp_path / "data.csv", columns)
    run_steps(spec_in(tmp_path, **SMALL_TREES))
    frame = pd.DataFrame(columns)

    def scored(data, **settings):
        return set(on_frame(data, tmp_path, name="model", **settings).to_pandas()["score"].round(5))

    assert len(others := set(tried(tmp_path).to_pandas()["score"].round(5))) < 380
    assert scored(frame.assign(age=np.log(frame["age"]))) == others
    assert scored(frame.drop(columns="visits").sample(frac=1, random_state=0)) == others
    assert scored(frame.rename_axis("row"), key="row") == others
    more = pd.concat([frame, pd.DataFrame(customers(100, seed=1, score=np.linspace(10, 11, 100)))])
    with_new = scored(more.drop(columns="visits"))
    assert {score for score in with_new if score < 10} == others
    assert len(with_new) > len(others) + 70
    assert scored(more.assign(age=more["age"] / 2)) == with_new
    with pytest.raises(InvalidDataError, match="test rows of this model's runs cannot be recognised"):
        scored(frame.assign(age=np.log(frame["age"]), score=frame["score"] * 2))


def test_an_edit_keeps_each_row_in_its_fold_and_the_differences_name_it(tmp_path):
    frame = pd.DataFrame(customers(id=[f"c{n}" for n in range(400)], score=np.random.default_rng(1).normal(size=400)))
    folds = folds_by_id(on_frame(frame, tmp_path))
    shuffled = on_frame(frame.sample(frac=1, random_state=0), tmp_path)
    assert shuffled.differences == ["the same rows in another order"]
    assert clean(new_run(spec_in(tmp_path, name="experiment")), dry_run=False)
    logged = on_frame(frame.assign(age=np.log(frame["age"])), tmp_path)
    assert logged.differences == ['other values in "age"']
    assert folds_by_id(logged).equals(folds)


def test_other_labels_or_another_kind_of_folds_get_no_verdict(tmp_path):
    frame = pd.DataFrame(customers(household=[f"h{number % 80}" for number in range(400)]))
    on_frame(frame, tmp_path)
    frame.loc[:39, "churned"] = "no"
    relabelled, grouped = on_frame(frame, tmp_path), on_frame(frame, tmp_path, data={"entity": "household"})
    assert relabelled.change is None
    assert relabelled.comparison.endswith('the values of the target "churned" have changed.')
    assert grouped.change is None
    assert grouped.comparison.endswith('its folds were by rows, and these are by the entity "household".')


def test_a_recurring_id_is_warned_of_and_no_note_is_about_the_gaps_of_a_run(tmp_path):
    months = [f"2025-{number // 50 + 1:02}-01" for number in range(600)]
    frame = pd.DataFrame(customers(600, customer=[f"C{number % 50:03}" for number in range(600)], month=months))
    on_frame(frame.drop(columns="month"), tmp_path)
    assert any('"customer" recurs across' in each for each in on_frame(frame, tmp_path).warnings)
    notes = on_frame(frame, tmp_path, data={"entity": "customer", "time": "month", "label_horizon": "3mo"}).notes
    assert "100 rows are left out, since their labels reach into the test rows." in notes
    assert not any("in no split" in note for note in notes)


def test_answers_are_joined_to_a_frame_by_its_index(tmp_path):
    frame = pd.DataFrame(customers(loss=range(400)), index=pd.RangeIndex(1000, 1400, name="row"))
    result = on_frame(frame, tmp_path, key="row")
    joined, worst = result.joined_to(frame), result.to_pandas().iloc[0]
    assert joined.index.equals(frame.index)
    assert list(joined)[4:] == ["loss (input)", "prediction", "probability_no", "probability_yes", "loss", "fold"]
    assert joined["fold"].count() == result.rows
    assert joined.loc[int(worst["row"]), "loss"] == worst["loss"]


def test_a_data_file_takes_the_place_of_a_frame_and_both_need_a_target(folder):
    on_frame(folder / "data.csv", folder, model="auto", train={})
    result = on_frame(str(folder / "data.csv"), folder, model={"effort": "low"}, train={})
    assert result.differences == ['model.effort is "low", and was the default']
    with pytest.raises(InvalidSpecError, match="target: name the column to predict"):
        experiment(customers())


def test_cleaning_keeps_the_latest_experiment_and_waits_for_none(folder):
    first, second, run = tried(folder), tried(folder, ignore=["age"]), new_run(spec_in(folder))
    busy = Run(run.spec, run.workspace.for_experiments())
    with busy.writing():
        assert not clean(run, dry_run=False)
        with pytest.raises(StepFailedError, match="Try again when it has ended"):
            tried(folder)
    assert clean(run, dry_run=False)
    assert not Path(first.predictions).exists()
    assert Path(second.predictions).exists()
    assert tried(folder).change["auc"].verdict == "better"


@pytest.mark.long
def test_a_split_by_time_gives_rolling_folds_that_end_before_the_test_rows(tmp_path):
    shop_data.write_shop(tmp_path, shop_data.shop(months=14, customers=60))
    settings = {"data": shop_data.FROM_LABELS, "target": "buys"}
    result = tried(tmp_path, folds=3, **settings)
    dates = result.to_pandas().groupby("fold")["date"]
    assert (dates.max().to_numpy()[:-1] < dates.min().to_numpy()[1:]).all()
    assert sorted(fold.training_rows for fold in result.folds) == [fold.training_rows for fold in result.folds]
    test = output_of("preprocess", spec_in(tmp_path, **settings)).times("test")
    assert (dates.max().max() + pd.Timedelta("28D")).timestamp() <= test.first
    assert f"Chance is measured over {result.to_pandas()['customer'].nunique()} entities" in result._repr_html_()


def test_the_rows_of_an_entity_are_in_one_fold(tmp_path):
    write_csv(tmp_path / "data.csv", customers(household=[f"h{number % 80}" for number in range(400)]))
    frame = tried(tmp_path, data__entity="household").to_pandas()
    assert list(frame)[:2] == ["household", "churned"]
    assert frame.groupby("household")["fold"].nunique().max() == 1


@pytest.mark.long
def test_several_targets_with_weights_intervals_and_every_type_of_column(tmp_path):
    random, columns = np.random.default_rng(0), customers()
    frame = pd.DataFrame(columns).assign(
        spend=lambda rows: (rows["age"] * 2 + random.normal(size=400)).mask(rows.index % 9 == 0),
        topics=lambda rows: [
            ["old"] * (age > 40) + ["pro"] * (plan == "pro") for age, plan in rows[["age", "plan"]].values
        ],
        weight=random.uniform(1, 2, 400),
        joined=pd.Series(pd.date_range("2024-01-01", periods=400)).sample(frac=0.9, random_state=0),
        place=[None if number % 7 == 0 else random.normal(size=2).tolist() for number in range(400)],
        fold=[" ".join(random.choice(["a", "few", "plain", "words"], 6)) for _ in range(400)],
    )
    settings = {"target": ["churned", "spend", "topics"], "predictions": {"interval": 0.8}, "root": str(tmp_path)}
    settings |= {"model": {"effort": "low"}, "train": {"weight_column": "weight"}, "evaluate": {"slices": ["plan"]}}
    settings |= {"features": [{"column": "fold", "type": "text"}]}
    result = experiment(frame, folds=2, **settings)
    rows = result.to_pandas().dropna(subset="spend")
    covered = rows["spend"].between(rows["spend/lower"], rows["spend/upper"])
    assert result.metrics["spend/coverage"] == pytest.approx(np.average(covered, weights=rows["weight"]))
    assert result.metrics["topics/auc"] > 0.9
    assert set(result.importances) == {"age", "plan", "visits", "joined", "place", "fold"}
    assert set(rows["fold"]) == {1, 2}
    assert rows["fold (input)"].str.contains(" ").all()
    second = experiment(frame.drop(columns="age"), folds=2, **settings)
    assert second.change["spend/rmse"].verdict == "worse"


@pytest.mark.long
def test_a_custom_network_and_a_custom_metric(tmp_path):
    overrides = [f"root={tmp_path}", "train={max_steps: 60, xla: false, optimizer: {learning_rate: 0.02}}"]
    result = experiment(REPOSITORY / "examples/custom/custom.yaml", overrides, folds=2)
    assert 0.8 < result.metrics["worst_recall"] <= result.metrics["accuracy"]


def test_a_notebook_gets_tables_and_charts_in_which_names_stay_text(tmp_path):
    hostile = "<script>alert(1)</script>"
    frame = pd.DataFrame(customers())
    on_frame(frame, tmp_path)
    page = on_frame(frame.assign(**{hostile: frame["churned"]}), tmp_path)._repr_html_()
    assert "Better than experiment 1" in page
    assert 'alt="Feature importance"' in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<html" not in page


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"folds": 1}, "from 2 to 20"),
        ({"overrides": ["model=seq2seq"]}, "experiments are for tables"),
        ({"target": "plan"}, "Keyword settings are for data in memory"),
    ],
)
def test_what_it_cannot_do_is_refused(folder, arguments, problem):
    with pytest.raises(InvalidSpecError, match=problem):
        experiment(spec_file(folder), **arguments)


@pytest.mark.long
def test_the_command_needs_no_prefect_and_its_processes_give_the_answers_of_one(folder):
    script = "import sys; from prefect_tensorflow.cli import main; main(); assert 'prefect' not in sys.modules"
    spec = spec_file(folder, root="other", **SMALL_TREES)
    printed = subprocess.check_output([sys.executable, "-c", script, "experiment", spec, "--folds", "3", "--json"])
    assert json.loads(printed)["metrics"] == tried(folder, folds=3).metrics


def test_the_command_prints_the_verdict_and_a_table(folder, capsys):
    tried(folder)
    assert main(["experiment", str(spec_file(folder, **SMALL_TREES)), "--folds", "2", "--set", "ignore=[age]"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("\nExperiment 2. Worse than experiment 1: auc went from")
    assert next(line for line in printed.splitlines() if line.startswith("auc")).endswith("worse")
