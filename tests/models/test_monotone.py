"""Exported models keep the order of monotone numbers to the last bit, also where the data runs the other way."""

import numpy as np
import pytest
from families import trained_model
from support import chain, derive, exhaustive, long, new_run, run_steps, serving, spec_in, write_csv

from prefect_tensorflow.steps.refit import refit_training

pytestmark = pytest.mark.slow

FAST = {"learning_rate": 0.3}
MODELS = {
    "trees": {"type": "trees", **FAST},
    "linear": {"type": "linear"},
    "dnn": {"type": "dnn", "hidden_units": [32]},
    "low": {"type": "auto", "effort": "low", "folds": 2, "trees": FAST},
    "medium": {"type": "auto", "networks": {"hidden_units": [32]}, "trees": FAST, "deep_trees": FAST},
}
DIRECTIONS = {"debt": "increasing", "years": "decreasing"}


def loans(rows=1500, seed=0):
    """The risk grows with `debt` and shrinks with `years`, but in waves. A few debts are missing, or marks."""
    random = np.random.default_rng(seed)
    debt, years = random.uniform(0, 10, rows).round(3), random.integers(0, 12, rows)
    plan, size = random.choice(["basic", "plus", "pro"], rows), random.normal(size=rows).round(3)
    risk = debt / 2 + 1.5 * np.sin(2 * debt) - years / 3 + years % 2 + size * (plan == "pro") - 1
    noise = random.normal(size=rows)
    return {
        "debt": np.select([random.random(rows) < 0.05, random.random(rows) < 0.01], ["", "-9999"], debt.astype(str)),
        "years": years,
        "plan": plan,
        "size": size,
        "day": np.datetime64("2024-01-01") + random.integers(0, 60, rows),
        "outcome": np.where(risk + noise > 1, "default", "paid"),
        "score": (risk + noise * (2 - debt / 6)).round(3),
        "loss": np.exp(risk / 2 + noise / 2).round(3),
        "flags": [";".join(["late"] * int(r > 0) + ["court"] * int(r > 2)) for r in risk - noise],
    }


def spec_for(folder, model, targets, directions=DIRECTIONS, **settings):
    table = loans()
    write_csv(folder / "data.csv", {name: table[name] for name in (*list(table)[:5], *targets)})
    features = [{"column": column, "type": "number", "monotone": way} for column, way in directions.items()]
    defaults = {"model": MODELS[model], "target": targets, "features": features, "train__max_steps": 150}
    return spec_in(folder, **defaults | settings)


def sweep():
    """Rising values: a fine grid, neighbouring floats, whole numbers and their neighbours, and the extremes."""
    whole, huge = np.arange(13.0), np.append(10.0 ** np.arange(2, 309, 9), np.finfo(float).max)
    near = [whole * (1 + step) for step in (0, -1e-7, 1e-7, -1e-15, 1e-15)]
    return np.unique([*np.linspace(-2, 14, 401), *(3.3 + np.arange(60) * 3e-8), *np.ravel(near), *huge, *-huge, -9999])


def swept(call, column, rows=4):
    """Each output as [rows, values, ...], for rows that differ in all else. No batch size may change a bit of it."""
    table, values, random = loans(rows, seed=1), sweep(), np.random.default_rng(0)
    inputs = {name: np.repeat(table[name], len(values)) for name in ("years", "plan", "size")}
    inputs["debt"] = np.repeat(np.append(np.nan, np.linspace(1, 9, rows - 1)), len(values))
    inputs["day"] = np.repeat(table["day"].astype(str), len(values))
    inputs[column] = np.tile(values, rows)
    outputs = {name: np.array(own) for name, own in call(**{n: own.tolist() for n, own in inputs.items()}).items()}
    for size in [1, 2, 3, 5, 7, 13, 50] * 2:
        batch = random.choice(rows * len(values), size)
        for name, answers in call(**{name: own[batch].tolist() for name, own in inputs.items()}).items():
            np.testing.assert_array_equal(answers, outputs[name][batch], name)
    return {name: own.reshape(rows, len(values), *own.shape[1:]) for name, own in outputs.items()}


def assert_monotone(model, ordered, directions=DIRECTIONS):
    """`ordered` picks those outputs, by name, that must follow each column."""
    call = serving(model)
    for column, direction in directions.items():
        for name, values in ordered(swept(call, column)).items():
            assert np.isfinite(values).all(), (column, name)
            steps = np.diff(values.astype(float), axis=1) * (1 if direction == "increasing" else -1)
            assert steps.min() >= 0, (column, name)
            assert steps.max() > 0, f"{name} ignores {column}"


def of_numbers(outputs, prefix=""):
    lower, prediction, upper = (outputs[prefix + name] for name in ("lower", "prediction", "upper"))
    assert (lower <= prediction).all()
    assert (prediction <= upper).all()
    return {f"{prefix}lower": lower, f"{prefix}prediction": prediction, f"{prefix}upper": upper}


def of_every_kind(outputs):
    return {
        "probability of a default": outputs["outcome/probabilities"][:, :, 0],
        "probability of the other class": -outputs["outcome/probabilities"][:, :, 1],
        "decision": outputs["outcome/prediction"] == "default",
        "probabilities of labels": outputs["flags/probabilities"],
        "labels": outputs["flags/is_predicted"],
        **of_numbers(outputs, "score/"),
        **of_numbers(outputs, "loss/"),
    }


@pytest.mark.parametrize("model", [long("trees"), long("linear"), exhaustive("dnn"), exhaustive("low"), long("medium")])
def test_the_order_holds_for_every_kind_of_target_through_calibration_thresholds_and_intervals(tmp_path, model):
    spec = spec_for(
        tmp_path,
        model,
        ["outcome", "score", "loss", "flags"],
        data__fields=[{"column": "flags", "type": "set"}],
        train__class_weights={"default": 3},
        evaluate={"positive_label": "default"},  # Which is not the last class.
        predictions={"interval": 0.8, "threshold": {"recall": 0.8}},
    )
    assert_monotone(trained_model(spec), of_every_kind)


@pytest.mark.exhaustive
def test_the_order_holds_with_many_folds_whose_mean_may_be_summed_in_any_order(tmp_path):
    spec = spec_for(tmp_path, "medium", ["score"], model__folds=10)
    assert_monotone(trained_model(spec), lambda outputs: outputs)


@pytest.mark.long
def test_another_positive_label_trains_a_model_that_follows_that_label(tmp_path):
    for index, label in enumerate(["default", "paid"]):
        spec = spec_for(tmp_path, "trees", ["outcome"], {"debt": "increasing"}, evaluate={"positive_label": label})
        probabilities = swept(serving(trained_model(spec)), "debt")["probabilities"][:, :, index]
        assert np.diff(probabilities, axis=1).min() >= 0


@pytest.mark.exhaustive
def test_the_order_holds_after_a_warm_start_from_a_free_model_and_in_its_refit(tmp_path):
    settings = {"predictions": {"interval": 0.8}, "train__warm_start": True}
    free = run_steps(spec_for(tmp_path, "linear", ["score"], {}, **settings))
    with pytest.raises(AssertionError, match="debt"):
        assert_monotone(free.model, of_numbers)
    run = chain(new_run(spec_for(tmp_path, "linear", ["score"], train__refit=True, **settings)), "train")
    with run.writing():
        refitted = run.reuse_or_run(refit_training(run, run.outputs.preprocess, run.outputs.train))
    assert refitted.training.warm_start_version == 1
    assert_monotone((run.workspace / refitted.files["saved_model.pb"].path).parent.path, of_numbers)


@pytest.mark.exhaustive
def test_intervals_keep_their_coverage_and_widen_with_a_target_that_is_never_negative(tmp_path):
    spec = spec_for(tmp_path, "trees", ["loss"], data__split={"validation": 0.4}, predictions={"interval": 0.8})
    table = loans(5000, seed=2)
    inputs = {name: table[name].tolist() for name in ("years", "plan", "size")}
    inputs |= {"debt": [float(debt or "nan") for debt in table["debt"]], "day": table["day"].astype(str).tolist()}
    outputs = {name: np.array(values) for name, values in serving(trained_model(spec))(**inputs).items()}
    is_covered = (outputs["lower"] <= table["loss"]) & (table["loss"] <= outputs["upper"])
    is_large = outputs["prediction"] > np.median(outputs["prediction"])
    assert is_covered.mean() == pytest.approx(0.8, abs=0.04)
    assert is_covered[is_large].mean() == pytest.approx(is_covered[~is_large].mean(), abs=0.08)


@pytest.mark.exhaustive
def test_a_derived_column_and_a_related_one_can_be_monotone(tmp_path):
    table, ids = loans(), np.arange(1500) + 7
    write_csv(tmp_path / "data.csv", {"customer": ids, "debt": table["debt"], "score": table["score"]})
    write_csv(tmp_path / "facts.csv", {"customer": ids, "years": table["years"]})
    data = {
        "entity": "customer",
        "related": [{"name": "facts", "files": "facts.csv"}],
        "derive": derive(room="10 - debt"),
    }
    features = [{"column": column, "type": "number", "monotone": "decreasing"} for column in ("room", "facts: years")]
    settings = {"target": "score", "features": features, "ignore": ["debt"], "model": MODELS["trees"]}
    call = serving(trained_model(spec_in(tmp_path, data={"train": "data.csv", **data}, **settings)))
    debts, years = np.meshgrid(sweep(), np.arange(12.0))
    grid = np.reshape(call(debt=debts.ravel(), facts_years=years.ravel())["prediction"], debts.shape)
    for steps in (np.diff(grid, axis=1), -np.diff(grid, axis=0)):
        assert steps.min() >= 0
        assert steps.max() > 0
