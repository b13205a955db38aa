"""Generated rows over time, for the tests of refits and backtests."""

import numpy as np
from support import SMALL_TREES, spec_file, write_csv

from prefect_tensorflow import Spec

LATE_DAY = 92
"""From this day on there is the plan "new", whose customers all churn. Of 100 days, only test rows have it."""


def rows_over_time(days=100, rows_of_a_day=15, first_day=0, seed=0):
    """Columns of a table whose `churned` follows from `age`, but for the plan that came late."""
    random, day = np.random.default_rng(seed), np.repeat(np.arange(first_day, first_day + days), rows_of_a_day)
    age = random.normal(40, 10, len(day)).round(2)
    plan = np.where((day >= LATE_DAY) & (random.random(len(day)) < 0.3), "new", random.choice(["a", "b"], len(day)))
    churns = ((age - 40) / 5 + random.logistic(size=len(day)) > 0) | (plan == "new")
    return {"day": day, "age": age, "plan": plan, "churned": np.where(churns, "yes", "no")}


def spec_over_time(folder, **settings):
    """Gives the folder `rows_over_time()` as days/0.csv and a spec.yaml, which it returns loaded."""
    write_csv(folder / "days" / "0.csv", rows_over_time())
    model = {
        "model": SMALL_TREES["model"],
        "train": {},
    }
    return Spec.load(spec_file(folder, **model | {"data": {"train": "days", "time": "day"}} | settings))
