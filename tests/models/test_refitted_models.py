"""What a refit takes over from the judged model, in each kind of family."""

import families
import numpy as np
import pytest
from drifting_rows import rows_over_time, spec_over_time
from support import chain, new_run, serving, spec_in, write_csv

from prefect_tensorflow.models.postprocessing import in_order_of
from prefect_tensorflow.steps.refit import refit_training


def trains(test):
    return pytest.mark.slow(pytest.mark.long(test))


def both_models(spec):
    """The candidate, its refit, and a function that calls the latter."""
    run = chain(new_run(spec), "train")
    with run.writing():
        refitted = run.reuse_or_run(refit_training(run, run.outputs.preprocess, run.outputs.train))
    return run.outputs.train, refitted, (run.workspace / refitted.files["saved_model.pb"].path).parent.path


@pytest.mark.parametrize("seed", range(5))
def test_rearranged_values_are_the_same_values_in_the_order_of_the_scores(seed):
    values, scores = np.random.default_rng(seed).normal(size=(2, 50))
    rearranged = in_order_of(values, scores)
    assert sorted(rearranged) == sorted(values)
    assert list(np.argsort(rearranged)) == list(np.argsort(scores))
    tied = in_order_of(values, np.sign(scores))
    assert len(set(tied)) == 2


@trains
def test_a_blend_keeps_its_shares_and_its_passes(tmp_path):
    model = {"type": "auto", "networks": {"hidden_units": [8]}}
    judged, refitted, _ = both_models(spec_over_time(tmp_path, model=model, train={"epochs": 8, "xla": False}))
    shares = [[member.weight for member in each.training.members] for each in (judged, refitted)]
    assert len(set(shares[0])) > 1
    assert shares[1] == pytest.approx(shares[0])
    assert refitted.training.batch_size == judged.training.batch_size
    assert refitted.training.steps == pytest.approx(judged.training.exported_step / 0.8, abs=2)


@trains
def test_a_blend_with_folds_refits_on_folds_of_its_own(tmp_path):
    write_csv(tmp_path / "data.csv", rows_over_time(days=30))
    model = {"type": "auto", "folds": 2, "networks": {"hidden_units": [8]}}
    judged, refitted, _ = both_models(
        spec_in(tmp_path, model=model, train__refit=True, predictions__calibration="auto")
    )
    assert [member.count for member in refitted.training.members] == [2] * len(judged.training.members)
    assert "calibrated on 450 held-out rows" in " ".join(refitted.notes)


@trains
def test_a_sequence_model_is_refitted(tmp_path):
    settings = families.seq2seq(tmp_path) | {"train": {"epochs": 1, "batch_size": 60, "refit": True}}
    judged, refitted, _ = both_models(spec_in(tmp_path, **settings))
    assert judged.training.steps < refitted.training.steps <= 11


def rising(days, first_day=0, seed=0):
    """Rows whose amount has been higher by 2 since day 80, which is after the training rows of 100 days."""
    random, day = np.random.default_rng(seed), np.repeat(np.arange(first_day, first_day + days), 60)
    x = random.normal(size=len(day)).round(3)
    return {"day": day, "x": x, "amount": 1.5 * x + 2 * (day >= 80) + random.logistic(size=len(day))}


@trains
@pytest.mark.parametrize("is_class", [False, True])
def test_intervals_and_thresholds_hold_after_the_latest_rows_have_moved_the_scores(tmp_path, is_class):
    def labelled(rows):
        return rows | {"amount": np.where(rows["amount"] > 1.5, "yes", "no")} if is_class else rows

    write_csv(tmp_path / "data.csv", labelled(rising(100)))
    settings = {
        "target": "amount",
        "model": "trees",
        "train": {},
        "features": [{"column": c, "type": "number"} for c in ("x", "day")],
    }
    wish = {"threshold": {"recall": 0.8}} if is_class else {"interval": 0.8}
    split = {"by": "time", "column": "day"}
    *_, folder = both_models(spec_in(tmp_path, **settings, data__split=split, predictions=wish))
    later = labelled(rising(50, first_day=100, seed=1))
    outputs = serving(folder)(x=later["x"], day=later["day"].astype(float))
    if is_class:
        share = np.mean(np.array(outputs["prediction"])[later["amount"] == "yes"] == "yes")
    else:
        share = np.mean((outputs["lower"] <= later["amount"]) & (later["amount"] <= outputs["upper"]))
    assert share == pytest.approx(0.8, abs=0.06)
