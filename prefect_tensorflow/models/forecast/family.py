"""Fits a forecaster: its members on the earlier periods, and their weights and its quantiles on backtests."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.features.records import serialized
from prefect_tensorflow.models.base import Family
from prefect_tensorflow.models.blend.lanes import side_by_side
from prefect_tensorflow.models.forecast import weighing
from prefect_tensorflow.models.forecast.blend import ForecastModel, Members, Weighing
from prefect_tensorflow.models.forecast.examples import ExampleMaker, Examples, some_steps, training_windows
from prefect_tensorflow.models.forecast.network import Mixture, fit_network
from prefect_tensorflow.models.forecast.trees import fit_trees
from prefect_tensorflow.registry.card import MemberSummary
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import Windows, request_for
from prefect_tensorflow.spec.models import AutoModel, Effort, TreeSettings
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.training.devices import Devices, choose_devices, keep_operations_whole
from prefect_tensorflow.training.problem import Problem

_STEPS_OF_A_WINDOW = 8
_MOST_BACKTESTED_STEPS = 60_000
_WINDOWS_FOR_METHODS, _INDEPENDENT_WINDOWS_FOR_METHODS = 5000, 2000
_USUAL_LEVELS = (0.1, 0.9)
_USUAL_WINDOWS, _USUAL_BATCHES = 50_000, 1000
"""The network takes so many steps on so many windows, and the square root of any share of those."""
_USUAL_PERIODS, _USUAL_TREE_WINDOWS, _USUAL_ROUNDS = 12_000_000, 25_000, 150
_SIZES: dict[Effort, float] = {"low": 0.25, "medium": 1, "high": 4}


@dataclass(frozen=True)
class _Budget:
    """The most that a training reads and does. It does not grow with the data, so a million series cost no more."""

    windows: int
    tree_windows: int
    rounds: int

    @classmethod
    def of(cls, effort: Effort, plan: SeriesPlan) -> Self:
        size = _SIZES[effort]
        share = size / max(plan.breadth / 2, 1)
        windows = min(_USUAL_WINDOWS, _USUAL_PERIODS // plan.context)
        return cls(round(share * windows), round(share * _USUAL_TREE_WINDOWS), round(size**0.5 * _USUAL_ROUNDS))


class Forecasting(Family):
    """The family of every spec that has `forecast`."""

    @classmethod
    def fit(cls, problem: Problem) -> ForecastModel:
        if Machine.here():
            raise InvalidSpecError("forecast: a forecaster trains on one machine. Leave TF_CONFIG out.")
        keep_operations_whole()
        devices, stored = choose_devices(problem.spec.train), problem.dataset.series
        assert stored
        plan, hold_out, table = stored.plan, stored.hold_out, stored.load(problem.workspace)
        maker, random = ExampleMaker(table, plan), np.random.default_rng(problem.spec.train.seed)
        budget = _Budget.of(problem.model_settings(AutoModel).effort, plan)

        progress.report(0, "statistical methods")
        windows = training_windows(table, hold_out.training_ends(table), budget.windows, random)
        examples = maker.examples(
            windows, some_steps(windows, plan.horizon, min(_STEPS_OF_A_WINDOW, plan.horizon), random)
        )
        examples = (
            examples.take(random.permutation(examples.windows)) if examples.windows else _placeholder(maker, table)
        )
        members = _fit_members(examples, plan, budget, problem, devices)

        def backtest(windows: Windows) -> _Backtests:
            chosen = np.sort(random.permutation(len(windows.series))[: _MOST_BACKTESTED_STEPS // plan.horizon])
            return _Backtests.of(
                members, maker.examples(windows.take(chosen)), int(np.bincount(windows.series).max(initial=0))
            )

        if (shares := problem.choices.recall("shares")) is not None:
            weights = Weighing(shares, problem.choices.of_judged["factors"])
            losses = problem.choices.of_judged["losses"]
        else:
            validation = backtest(hold_out.validation_windows(table, plan.horizon))
            weights, losses = validation.weighing(members), validation.losses()
            # The refit learns from the test periods too, so it may also be weighed by them. This model is not.
            both = validation.joined(backtest(hold_out.test_windows(table, plan.horizon)))
            for name, choice in (both.weighing(members)._asdict() | {"losses": both.losses()}).items():
                problem.choices.note(name, choice)
        model = ForecastModel(plan, members, weights)
        summaries = _summaries(maker.method_names, members.mixture.shares, weights.shares, losses)
        model.training = members.network.training.replace(members=summaries)
        model.probed_records = _records_to_probe(table, plan)
        chosen = {"frequency": plan.frequency.step, "season": plan.seasons or 1, "gaps": plan.gaps}
        model.chosen_settings = {"forecast": chosen}
        return model


def _records_to_probe(table: SeriesTable, plan: SeriesPlan) -> list[bytes]:
    """Returns the rows that ask for the forecast of the series that ends last, with a value for each known column."""
    series = np.array([table.last.argmax()])
    request = request_for(table, Windows(series, table.last[series], table.last[series]), plan)
    for name in (covariate.column.name for covariate in plan.with_role("known")):
        values = request[name]
        request[name] = (
            np.where(values.astype(bool), values, b"any") if values.dtype == object else np.nan_to_num(values)
        )
    return serialized(request)


def _placeholder(maker: ExampleMaker, table: SeriesTable) -> Examples:
    """Returns one example whose truth is its forecast, for series that are all constant and so can teach nothing."""
    none = np.zeros(0, np.int64)
    empty = maker.examples(Windows(none, none, none))
    features = tf.nest.map_structure(lambda field: np.zeros((1, *field.shape[1:]), field.dtype), empty.features)
    return Examples(features._replace(steps=features.steps + 1), np.zeros(features.steps.shape, np.float32))


def _fit_members(examples: Examples, plan: SeriesPlan, budget: _Budget, problem: Problem, devices: Devices) -> Members:
    """Mixes the statistical methods, and then trains the network and the trees side by side."""
    methods, sample = examples.features.methods, slice(_WINDOWS_FOR_METHODS)
    # These methods learn nothing from other windows, so every training window is a backtest for them.
    independent = min(_INDEPENDENT_WINDOWS_FOR_METHODS, examples.windows / math.sqrt(plan.horizon))
    shares = weighing.shares_of(methods[sample], examples.truths[sample], independent)
    base, levels = methods @ shares, np.array(sorted({*plan.quantiles, *_USUAL_LEVELS} - {0.5}), np.float32)
    spreads = weighing.usual_spreads(examples.truths - base, examples.features.steps, levels, plan.horizon)
    mixture, train = Mixture(shares, levels, spreads, weighing.trust_in(examples.windows)), problem.spec.train

    batch_size = train.batch_size or int(np.clip(examples.windows // 50, 32, 128))
    batches = train.max_steps or math.ceil(_USUAL_BATCHES * math.sqrt(examples.windows / _USUAL_WINDOWS))
    of_network = train.model_copy(update={"max_steps": batches, "batch_size": batch_size})
    shared = train.model_dump(include={"seed", "checkpoint_every_steps", "checkpoint_every_seconds", "max_seconds"})
    for_trees = slice(budget.tree_windows)
    settings, rounds = _tree_settings(int(np.isfinite(examples.truths[for_trees]).sum()), budget)
    checkpoints = Checkpoints(problem.workspace, problem.fingerprint, "trees")
    network, trees = side_by_side(
        lambda _: fit_network(examples, mixture, of_network, problem, devices),
        lambda lane: fit_trees(
            examples.take(for_trees), base[for_trees], settings, Train(**shared, max_steps=rounds), checkpoints, lane
        ),
    )
    return Members(mixture, trees, network)


def _tree_settings(rows: int, budget: _Budget) -> tuple[TreeSettings, int]:
    """Returns how trees are grown on so many rows, and for how many rounds. Few rows get few and small ones."""
    depth = int(np.clip(math.log2(rows / 400 + 1), 2, 7))
    rounds = math.ceil(budget.rounds * min(max(rows / 20_000, 0.02), 1) ** 0.5)
    return TreeSettings(
        learning_rate=0.08, max_depth=depth, min_child_weight=80, row_share=0.7, column_share=0.25
    ), rounds


@dataclass(frozen=True)
class _Backtests:
    """The members' forecasts of held-out windows."""

    truths: np.ndarray
    """[windows, horizon]"""
    medians: np.ndarray
    spreads: np.ndarray
    origins: int

    @classmethod
    def of(cls, members: Members, examples: Examples, origins: int) -> Self:
        with tf.device("CPU"):
            medians, answers = members(tf.nest.map_structure(tf.constant, examples.features))
        return cls(examples.truths, medians.numpy(), answers.spreads.numpy(), origins)

    def joined(self, other: Self) -> Self:
        pairs = (self.truths, other.truths), (self.medians, other.medians), (self.spreads, other.spreads)
        truths, medians, spreads = map(np.concatenate, pairs)
        return type(self)(truths, medians, spreads, self.origins + other.origins)

    def weighing(self, members: Members) -> Weighing:
        shares = weighing.shares_of(self.medians, self.truths)
        errors = self.truths - self.medians @ shares
        levels, trust = members.mixture.levels, members.mixture.trust
        return Weighing(shares, weighing.calibration(errors, self.spreads, levels, self.origins, trust))

    def losses(self) -> np.ndarray:
        """Returns each member's mean absolute scaled error, or NaN if there are no windows."""
        errors = np.abs(self.medians - self.truths[..., None])[np.isfinite(self.truths)]
        return errors.mean(axis=0) if len(errors) else np.full(errors.shape[1], np.nan)


def _summaries(methods: list[str], mixture: np.ndarray, shares: np.ndarray, losses: np.ndarray) -> list[MemberSummary]:
    """Returns the three members. The statistical one is named after the methods that make up most of it."""
    leading = [methods[place] for place in np.argsort(-mixture)[:3] if mixture[place] >= mixture.max() / 4]
    names = [f"statistical methods led by {', '.join(leading)}", "trees", "network"]
    return [
        MemberSummary(name=name, count=1, loss=None if np.isnan(loss) else float(loss), weight=round(float(share), 4))
        for name, share, loss in zip(names, shares, losses, strict=True)
    ]
