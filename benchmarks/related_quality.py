"""Tasks on related tables, with only the roles and the tables named, and the default model."""

import pyarrow as pa
import pyarrow.compute as pc
from harness import run_cases, run_steps, spec_of
from pyarrow import csv
from scipy.stats import mannwhitneyu

import prefect_tensorflow


def tables_in(folder, time, events, facts):
    def table(name):
        return {"name": name, "files": next(folder.glob(f"{name}.csv*"))}

    return [*(table(name) | {"time": time} for name in events), *map(table, facts)]


def score_task(root, name, task, target, **data):
    """Runs the steps on the task's training and validation rows, and scores its test rows with the published model."""
    rows = csv.read_csv(task)
    is_test = pc.equal(rows["split"], "test")
    known, test = (rows.filter(chosen).drop_columns("split") for chosen in (pc.invert(is_test), is_test))
    csv.write_csv(known, root / "labels.csv")
    spec = spec_of(root / "root", name, data={"train": root / "labels.csv", "time": "date", **data}, target=target)
    result, seconds = run_steps(spec)
    features = sum(map(len, result.features.values()))
    print(f"{name}: {result.status}, {features} features, {seconds:.0f} s. {result.reason}", *result.notes, sep="\n")
    answers = prefect_tensorflow.load_model(spec).predict(test.drop_columns(target))
    scores, is_positive = pa.table(answers)["probability_1"].to_numpy(), test[target].to_numpy() == 1
    positives, negatives = scores[is_positive], scores[~is_positive]
    auc = mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)
    print(f"{name}: AUC {auc:.4f} on the task's {len(test):,} test rows", flush=True)


def repeat_purchase(data, root):
    folder = data / "related/online_retail"
    related = tables_in(folder, "time", ["invoices", "lines"], ["customers"])
    task = folder / "task_repeat_purchase.csv"
    score_task(
        root, "repeat_purchase", task, "buys_in_28_days", entity="customer", label_horizon="28d", related=related
    )


def driver_dnf(data, root):
    folder = data / "related/f1"
    related = tables_in(folder, "date", ["results", "driver_standings", "qualifying"], ["drivers"])
    task = folder / "task_driver_dnf.csv"
    score_task(root, "driver_dnf", task, "did_not_finish", entity="driverId", label_horizon="30d", related=related)


if __name__ == "__main__":
    run_cases(__doc__, [repeat_purchase, driver_dnf])
