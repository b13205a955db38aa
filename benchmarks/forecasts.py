"""The errors, ranges and times of forecasts, from the commands `run` and `predict` with no Prefect server running.

StatsForecast runs if STATSFORECAST_PYTHON names a Python that has it.
"""

import json
import statistics
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import PEERS, run_cases, run_steps, spec_of
from processes import COMMAND, measured, timed_with_memory, without_server
from table_runs import python_of, run_command

_DECILES = [number / 10 for number in range(1, 10)]


class Outcome(NamedTuple):
    """What the two commands gave on one set."""

    errors: pd.Series
    """The MASE of each series."""
    wql: float
    coverage: float
    training_seconds: float
    prediction_seconds: float

    @property
    def mase(self):
        return self.errors.mean()

    def __str__(self):
        scores = f"MASE {self.mase:.4f}, WQL {self.wql:.4f}, {self.coverage:.1%} in the 80% range"
        return f"{scores}, run {self.training_seconds:.1f} s, predict {self.prediction_seconds:.1f} s"


def sets_in(data):
    """Returns the rows of forecast/index.tsv by their names."""
    return {row.name: row for row in pd.read_csv(data / "forecast/index.tsv", sep="\t").itertuples()}


def divided(data, listed):
    """Returns a set's history, and the test rows of those series that have a value in each of their last periods."""
    rows = pd.read_csv(data / f"forecast/{listed.name}.csv.gz", parse_dates=["time"])
    periods = rows["week"] if "week" in rows else rows.groupby("series").cumcount()
    is_test = periods > periods.groupby(rows["series"]).transform("max") - listed.horizon
    test = rows[is_test]
    return rows[~is_test], test[test.groupby("series")["value"].transform("count") == listed.horizon]


def scales_of(history, season):
    """Returns each series' mean absolute change over a season."""
    return history.groupby("series")["value"].diff(season).abs().groupby(history["series"]).mean()


def forecast(data, listed, folder, uses_known=True) -> Outcome:
    """Trains with only the roles and the horizon given, and scores the output of `predict`."""
    history, test = divided(data, listed)
    known = listed.known.split(",") if uses_known and isinstance(listed.known, str) else []
    if isinstance(listed.known, str):
        history, test = (rows[["series", "time", "value", *known]] for rows in (history, test))
    folder.mkdir()
    history.to_csv(folder / "history.csv", index=False)
    roles = {"train": "history.csv", "entity": "series", "time": "time"}
    settings = {"horizon": listed.horizon, "known": known, "quantiles": _DECILES}
    (folder / "spec.yaml").write_text(
        json.dumps({"name": "set", "data": roles, "target": "value", "forecast": settings})
    )
    training = run_command(folder / "spec.yaml", folder)
    if (result := json.loads(training.output))["status"] != "published":
        raise SystemExit(f"{listed.name}: {result}")

    inputs = []
    if known:
        asked = history[history["series"].isin(test["series"])]
        pd.concat([asked, test.assign(value=None)]).to_csv(folder / "input.csv", index=False)
        inputs = [folder / "input.csv"]
    arguments = ["predict", folder / "spec.yaml", *inputs, "--output", folder / "forecasts.csv"]
    prediction = measured(*COMMAND, *arguments, env=without_server(folder))
    rows = test.merge(pd.read_csv(folder / "forecasts.csv", parse_dates=["time"]), on=["series", "time"])
    rows = rows[rows.groupby("series")["value"].transform("size") == listed.horizon]
    scales = scales_of(history, listed.season)
    errors = (rows["value"] - rows["prediction"]).abs().groupby(rows["series"]).mean() / scales[scales > 0]
    misses = rows[["value"]].to_numpy() - rows[[f"quantile_{level}" for level in _DECILES]].to_numpy()
    losses = np.maximum(misses * _DECILES, misses * (np.array(_DECILES) - 1))
    wql = 2 * losses.mean(axis=1).sum() / rows["value"].abs().sum()
    coverage = rows["value"].between(rows["quantile_0.1"], rows["quantile_0.9"]).mean()
    print(f"{listed.name}: {errors.count():,} of {test['series'].nunique():,} series are scored", flush=True)
    return Outcome(errors.dropna(), wql, coverage, training.seconds, prediction.seconds)


def public_sets(data, root):
    ratios = []
    for name, listed in sets_in(data).items():
        outcome = forecast(data, listed, root / name)
        print(f"{name}: {outcome}", flush=True)
        if not np.isnan(listed.chronos):
            ratios.append(outcome.mase / listed.chronos)
            print(f"  {ratios[-1]:.3f} of Chronos's, {outcome.mase / listed.best_statistical:.3f} of the statistical")
        if isinstance(listed.known, str):
            without = forecast(data, listed, root / f"{name}-without", uses_known=False)
            ratio = outcome.errors[without.errors.index].mean() / without.mase
            print(f"  without the known columns: {without}. On the same series, they leave {ratio:.3f} of the error")
    print(f"The geometric mean is {statistics.geometric_mean(ratios):.3f} of Chronos's MASE")


def beside_statsforecast(data, root):
    if not (python := python_of("statsforecast")):
        print("StatsForecast is not installed.")
        return
    for name in ("tourism_quarterly", "hospital"):
        listed, folder = sets_in(data)[name], root / name
        ours = forecast(data, listed, folder)
        arguments = [folder / "history.csv", str(listed.horizon), str(listed.season), folder / "theirs.csv"]
        theirs = measured(python, PEERS / "statsforecast_series.py", *arguments).seconds
        own = ours.training_seconds + ours.prediction_seconds
        print(
            f"{name}: run and predict {own:.1f} s, StatsForecast {theirs:.1f} s, {theirs / own:.1f} times", flush=True
        )


def write_series(count, periods, path):
    """Writes monthly sales, each series with a level, a trend and a season of its own."""
    random, months = np.random.default_rng(0), np.arange(periods)
    times = pd.date_range("2008-01-01", periods=periods, freq="MS").strftime("%Y-%m-%d")
    for start in range(0, count, 10_000):
        level, trend, swing, phase = random.normal([4, 0, 0.2, 0], [1, 0.003, 0.1, 2], (10_000, 4)).T[..., None]
        walk = random.normal(0, 0.02, (10_000, periods)).cumsum(axis=1)
        values = random.poisson(np.exp(level + trend * months + swing * np.sin(np.pi * months / 6 + phase) + walk))
        names = np.repeat([f"item {number}" for number in range(start, start + 10_000)], periods)
        rows = pd.DataFrame({"series": names, "time": np.tile(times, 10_000), "value": values.ravel()})
        rows.to_csv(path, mode="a", header=not start, index=False)


def many_series(data, root):
    for count in (10_000, 100_000):
        (folder := root / str(count)).mkdir()
        write_series(count, 200, folder / "history.csv")
        roles = {"train": "history.csv", "entity": "series", "time": "time"}
        spec = {"name": "many", "data": roles, "target": "value", "forecast": {"horizon": 12}}
        (folder / "spec.yaml").write_text(json.dumps(spec))
        for command, *options in (["run"], ["predict", "--output", folder / "forecasts.parquet"]):
            seconds, peak = timed_with_memory(
                *COMMAND, command, folder / "spec.yaml", *options, env=without_server(root)
            )
            print(f"{count:,} series: {command} {seconds:.1f} s, {peak / 1e9:.2f} GB", flush=True)


def retrainings(data, root):
    """Twelve monthly runs on a file that grows."""
    rows = pd.read_csv(data / "forecast/chicago_rail.csv.gz", parse_dates=["time"])
    roles = {"train": root / "rides.csv", "entity": "series", "time": "time"}
    spec = spec_of(root, "rail", data=roles, target="value", forecast={"horizon": 14})
    for end in pd.date_range(end=rows["time"].max(), periods=12, freq="MS"):
        rows[rows["time"] < end].to_csv(root / "rides.csv", index=False)
        result, seconds = run_steps(spec)
        print(f"before {end:%Y-%m}: {result.status} in {seconds:.0f} s. {result.reason}", flush=True)


if __name__ == "__main__":
    run_cases(__doc__, [public_sets, beside_statsforecast, many_series, retrainings])
