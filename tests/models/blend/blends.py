"""What the tests of the blend share."""

import dataclasses

import numpy as np

from prefect_tensorflow.objectives.regression import SquaredErrorHead
from prefect_tensorflow.schema.statistics import Numbers
from prefect_tensorflow.spec.models import BUDGETS

UNIT = SquaredErrorHead("y", Numbers.of(np.array([-1.0, 1.0]), np.ones(2, np.int64)))


def use_members(monkeypatch, *members):
    monkeypatch.setitem(BUDGETS, "medium", dataclasses.replace(BUDGETS["medium"], members=members))
