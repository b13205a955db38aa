"""Permutation importance, against shuffling each column and scoring all rows again."""

import numpy as np
import pytest
import tensorflow as tf

from prefect_tensorflow.evaluation import importance
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.objectives.regression import Regression
from prefect_tensorflow.schema.columns import Column


def predictions(raw):
    values = {name: np.asarray(column) for name, column in raw.items()}
    return np.nan_to_num(values["gaps"], nan=3) * values["price"] + (values["flag"] == b"y") + values["pair"][:, 1]


@pytest.mark.parametrize("rows", [1, 50, 2000])
def test_the_losses_are_those_of_all_rows_though_only_changed_ones_are_scored(rows):
    random = np.random.default_rng(rows)
    columns = {
        "price": random.normal(size=rows),
        "constant": np.ones(rows),
        "gaps": np.where(random.random(rows) < 0.9, np.nan, random.normal(size=rows)),
        "flag": np.where(random.random(rows) < 0.1, b"y", b"n"),
        "pair": np.stack([np.zeros(rows), random.normal(size=rows)], axis=1),
        "unused": random.normal(size=rows),
    }
    truth, weights = predictions(columns) + random.normal(size=rows), random.random(rows)
    stored = {name: tf.constant(values) for name, values in (columns | {"y": truth, "weight": weights}).items()}
    scored = []

    def score(raw):
        scored.append(len(raw["price"]))
        return {"prediction": predictions(raw)}

    objective = JointObjective([Regression(Column(name="y", type="number"))])
    features = [Column(name=name, type="category" if name == "flag" else "number") for name in columns]
    losses = importance.shuffled_losses(score, stored, features, objective, stored, "weight")

    order = np.random.default_rng(0).permutation(rows)
    versions = [columns, *(columns | {name: values[order]} for name, values in columns.items())]
    expected = np.array([(predictions(version) - truth) ** 2 @ weights for version in versions])
    assert losses / losses[0] == pytest.approx(expected / expected[0])
    assert sum(scored) < 4.6 * rows
    assert max(scored) <= 4096
