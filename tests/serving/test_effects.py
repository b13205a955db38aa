"""The search for the largest effects, against trying every usual value of every column, on models that are formulas."""

from collections import Counter

import numpy as np
import pytest
from scipy import special

from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.registry.card import ModelCard, TaskCard
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Numbers, Statistics
from prefect_tensorflow.serving.effects.explainer import Explainer
from prefect_tensorflow.serving.effects.levels import usual_values
from prefect_tensorflow.spec.evaluation import Evaluate

SYNTHETIC_ROWS = 2048


class Formula:
    """Stands in for a loaded model, and counts the rows that it is asked for.

    Each target is a function of the columns, which gives a number or a row of probabilities.
    """

    batch_rows = 4096

    def __init__(self, table, types=None, **targets):
        self.targets, self.asked = targets, 0
        columns = [column_of(name, values, (types or {}).get(name)) for name, values in table.items()]
        tasks = [task_of(name, formula(table)) for name, formula in targets.items()]
        plan = FeaturePlan(features=[], left_out={})
        self.card = ModelCard.model_construct(tasks=tasks, key=None, columns=columns, plan=plan)
        self.objective = self.card.objective
        statistics = {column.name: statistics_of(column, table[column.name]) for column in columns}
        self.training = Statistics(rows=len(table[columns[0].name]), columns=statistics)
        self.explainer = Explainer(self, self.training)

    def predict(self, table):
        self.asked += len(next(iter(table.values())))
        return {
            prefix + part.explained_output: self.targets[part.target_name](table).astype(np.float32)
            for prefix, part in self.objective.by_prefix.items()
        }

    def effects(self, table, count=3):
        """What the search finds. Afterwards, `asked` is what it cost."""
        outputs, self.asked = self.predict(table), 0
        return self.explainer.effects(table, outputs, count, Evaluate())

    def exhaustive(self, table, target="y"):
        formula, effects = self.targets[target], []
        own = formula(table)
        for column in self.card.columns:
            usual = usual_values(column, self.training).items()
            changed = ((table | {column.name: np.full_like(table[column.name], v)}, share) for v, share in usual)
            effect = sum(share * (own - formula(rows)) for rows, share in changed)
            effects.append(effect if own.ndim == 1 else effect[np.arange(len(own)), own.argmax(axis=1)])
        return np.array(effects).T


def column_of(name, values, kind):
    if values.ndim == 2:
        return Column(name=name, type=kind, repeated=True, length=values.shape[1] if kind == "vector" else None)
    return Column(name=name, type=kind or ("number" if values.dtype == float else "category"))


def task_of(name, outputs):
    if outputs.ndim == 1:
        return TaskCard(name="regression", target=Column(name=name, type="number"))
    classes = list(map(str, range(outputs.shape[1])))
    return TaskCard(name="classification", target=Column(name=name, type="category"), classes=classes)


def statistics_of(column, values):
    if column.type == "number":
        present = values[~np.isnan(values)]
        numbers = Numbers.of(present, np.ones(len(present), np.int64))
        return ColumnStatistics(missing=len(values) - len(present), numbers=numbers)
    return ColumnStatistics(counts=Counts.of(Counter(values), len(values), 1000) if column.type == "category" else None)


def numbers(columns, rows=300):
    return {f"x{n}": values for n, values in enumerate(np.random.default_rng(0).normal(size=(columns, rows)))}


def rows_of(table, rows):
    return {name: values[rows].copy() for name, values in table.items()}


def additive(t):
    return sum(np.tanh(t[f"x{n}"] + n % 3) * 0.85**n for n in range(12))


def interacting(t):
    switched = np.where(t["x4"] > 0.5, 2 * t["x5"], 0) + 3 * ((t["x2"] > 0) ^ (t["x3"] > 0))
    return 2 * t["x0"] * t["x1"] + switched + np.abs(t["x6"] - t["x7"]) + t["x8"] / 2


def classes(t):
    return special.softmax(np.stack([additive(t), t["x9"] * t["x10"] + 4, 2 * t["x11"] + 3], axis=1), axis=1)


def largest(effects, count=3):
    return np.argsort(-np.abs(effects), axis=1)[:, :count]


def assert_close_to_exhaustive(found, true):
    reported, of_reported = (np.take_along_axis(effects, largest(found), axis=1) for effects in (found, true))
    best = np.take_along_axis(true, largest(true), axis=1)
    assert np.abs(of_reported[reported != 0]).sum() > 0.93 * np.abs(best).sum()
    assert np.abs(reported - of_reported).sum() < 0.1 * np.abs(of_reported).sum()
    assert np.mean(np.sign(reported) == np.sign(of_reported)) > 0.98


@pytest.mark.parametrize("formula", [additive, interacting, classes])
def test_nine_predictions_a_row_find_the_largest_effects_among_forty_columns(formula):
    model = Formula(table := numbers(40), y=formula)
    model.effects(rows_of(table, [0]))
    assert model.asked == SYNTHETIC_ROWS + 9
    (found,) = model.effects(table)
    assert model.asked == 9 * 300
    assert_close_to_exhaustive(found, model.exhaustive(table))
    assert not found[:, 12:].any()  # The formulas ignore these columns.


def test_a_rows_effects_depend_neither_on_its_batch_nor_on_what_was_asked_before():
    table = numbers(20)
    together, model = Formula(table, y=interacting).effects(table), Formula(table, y=interacting)
    for row in (299, 7, 100):
        np.testing.assert_allclose(model.effects(rows_of(table, [row]), count=1)[:, 0], together[:, row], atol=1e-9)


def test_effects_are_exact_and_need_no_surrogate_where_all_usual_values_fit_the_budget():
    table = numbers(12) | {"plan": np.array(["a", "b", "b"] * 100, object)}
    table["x0"][:90] = np.nan

    def formula(t):
        return classes(t | {"x0": np.nan_to_num(t["x0"], nan=2.0) * (t["plan"] == "a")})

    model = Formula(table, y=formula)
    np.testing.assert_allclose(model.effects(table, count=100)[0], model.exhaustive(table), atol=2e-5)
    assert model.asked <= 300 * (12 * 8 + 1)


def test_more_reasons_cost_three_predictions_each():
    model = Formula(table := numbers(40), y=additive)
    (found,) = model.effects(table, count=6)
    assert model.asked == SYNTHETIC_ROWS + 18 * 300
    assert np.count_nonzero(found, axis=1).min() >= 6


def test_each_of_several_targets_gets_its_own_reasons():
    model = Formula(table := numbers(20), y=additive, z=classes)
    found = model.effects(table)
    assert model.asked == SYNTHETIC_ROWS + 18 * 300
    for of_target, target in zip(found, "yz", strict=True):
        assert_close_to_exhaustive(of_target, model.exhaustive(table, target))


def test_texts_sets_and_vectors_are_measured_exactly_against_an_empty_value():
    texts = np.array(["", "fine", "dreadful"] * 100, object)
    table = numbers(20) | {"note": texts, "tags": np.stack([texts[::-1]] * 2, axis=1), "place": np.ones((300, 4))}

    def formula(t):
        of_words = 5 * (t["note"] == "dreadful") - 4 * (t["tags"] == "fine").any(axis=1)
        return additive(t) + of_words + np.nansum(t["place"], axis=1)

    model = Formula(table, {"note": "text", "tags": "set", "place": "vector"}, y=formula)
    np.testing.assert_allclose(model.effects(table)[0, :, 20:], model.exhaustive(table)[:, 20:], atol=1e-4)
    assert model.asked == SYNTHETIC_ROWS + 9 * 300


@pytest.mark.parametrize(("column", "value"), [("x19", 900.0), ("x0", np.nan), ("shop", "never seen")])
def test_a_value_unlike_those_of_training_is_found_as_the_reason(column, value):
    table = numbers(20) | {"shop": np.array([str(n % 5) for n in range(300)], object)}

    def formula(t):
        of_shop = np.array([int(shop) / 4 if shop.isdigit() else 9 for shop in t["shop"]])
        return additive(t | {"x0": np.nan_to_num(t["x0"])}) + 9 * np.isnan(t["x0"]) + t["x19"] / 100 + of_shop

    odd = rows_of(table, slice(50))
    odd[column][:] = value
    (found,) = Formula(table, y=formula).effects(odd)
    assert {list(table)[first] for first in largest(found, 1).ravel()} == {column}


def test_a_model_that_is_constant_or_overflows_on_some_rows_gives_finite_effects():
    table = numbers(12)
    assert not Formula(table, y=lambda t: np.ones(len(t["x0"]))).effects(table).any()
    (found,) = Formula(table, y=lambda t: np.where(t["x0"] > 1, np.inf, additive(t))).effects(table)
    assert np.isfinite(found).all()
    assert (found.any(axis=1) == (table["x0"] <= 1)).all()
