"""The choice of related features from one run to the next."""

import numpy as np
import pandas as pd
from support import chain, new_run, spec_in

DATA = {"train": "labels.csv", "entity": "customer", "related": [{"name": n, "files": f"{n}.csv"} for n in "ab"]}


def features_with(folder, customers):
    """Runs the first steps on so many customers. The facts of "b" matter only for those after the first 600."""
    random, ids = np.random.default_rng(0), np.arange(2000)
    a, b, noise = random.normal(size=(3, len(ids)))
    pd.DataFrame({"customer": ids, "x": a, "late": b * (ids >= 600)}).to_csv(folder / "a.csv", index=False)
    pd.DataFrame({"customer": ids, "x": b}).to_csv(folder / "b.csv", index=False)
    labels = pd.DataFrame({"customer": ids, "y": a + b * (ids >= 600) + noise})
    labels[:customers].to_csv(folder / "labels.csv", index=False)
    run = new_run(spec_in(folder, data=DATA, target="y"))
    chain(run, "validate")
    return [feature.name for plan in run.outputs.preprocess.related for feature in plan.features]


def test_the_choice_is_kept_but_a_table_that_gave_nothing_is_tried_again_on_twice_the_rows(tmp_path):
    assert features_with(tmp_path, 600) == ["a: x"]
    assert features_with(tmp_path, 1000) == ["a: x"]
    assert features_with(tmp_path, 2000) == ["a: x", "b: x"]
