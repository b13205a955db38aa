"""The members of a blend that are gradient-boosted trees."""

import math

from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.trees.boosting import grow
from prefect_tensorflow.models.trees.family import Grower, summary_of
from prefect_tensorflow.models.trees.features import TreeFeatures, tabular
from prefect_tensorflow.models.trees.parameters import obstacle_to_trees, trees_in_a_round
from prefect_tensorflow.models.trees.target_encoding import TargetEncoding
from prefect_tensorflow.spec.models import AutoModel, TreeSettings
from prefect_tensorflow.spec.training import Train

_SMALLEST_SAMPLE = 5000
"""Trees from a smaller sample would add little to members that have seen all rows."""
_ROWS_AT_THE_USUAL_RATE, _HIGHEST_SPEEDUP = 100_000, 2.0
"""With more rows a tree's correction is surer, so more of it can be applied, and fewer trees are needed."""
_SHALLOW_SPEEDUP = 2.0
"""A shallow tree makes a small correction."""


class TreesFitter(MemberFitter):
    """Grows trees for each name, with the settings that `model` has under it. All share their rows and bins."""

    def fit(self, seconds: float | None) -> FittedMembers:
        problem, head, folds = self.problem, self.folded.head, self.folded.folds.count
        model = problem.model_settings(AutoModel)
        features = TreeFeatures(tabular(problem.plan.features), problem.schema, problem.data)
        encoding = TargetEncoding(self.folded)
        # A round costs as much as its trees read: each of them all columns of all rows.
        trees = folds * sum(trees_in_a_round(part.head) for part in head.parts)
        columns = len(features.is_category) + encoding.width
        affordable_rows, obstacle = model.budget.tree_cells // (trees * columns), obstacle_to_trees(head)
        if not obstacle and affordable_rows < min(problem.dataset.rows_in("train"), _SMALLEST_SAMPLE):
            obstacle = f"{trees:,} trees a round on {columns:,} columns would take too long"
        if obstacle:
            return FittedMembers({}, notes=[f"The blend has no trees, as {obstacle}."])

        most_rows = min(model.max_rows // (folds * len(head.parts)), affordable_rows)
        grower = Grower(self.folded, features, encoding, most_rows)
        by_name = {name: grower.boostings(*self._settings(name, most_rows, seconds), name) for name in self.names}
        boostings = [boosting for by_target in by_name.values() for boosting in by_target]
        grow(boostings, stop=self.lane.stop, free_cores=lambda: self.lane.cores)
        return FittedMembers(
            {name: grower.compiled(by_target, name) for name, by_target in by_name.items()},
            training=summary_of(by_name[self.names[0]]),
            stored_work=[boosting.last_checkpoint for boosting in boostings],
        )

    def _settings(self, name: str, most_rows: int, seconds: float | None) -> tuple[TreeSettings, Train]:
        """Returns how a member's trees are grown, and for how long."""
        model, choices = self.problem.model_settings(AutoModel), self.problem.choices
        rows = min(self.problem.dataset.rows_in("train"), most_rows)
        speedup = min(max(math.sqrt(rows / _ROWS_AT_THE_USUAL_RATE), 1), _HIGHEST_SPEEDUP)
        usual = model.budget.learning_rate * speedup * (_SHALLOW_SPEEDUP if name == "shallow_trees" else 1)
        own: TreeSettings = getattr(model, name)
        # A refit takes over the number of rounds, which suits only the judged model's rate.
        rate = float(own.learning_rate or choices.recall(f"rate/{name}") or usual)
        choices.note(f"rate/{name}", rate)
        # The other keys of `train` are the networks'. Trees take their length from early stopping and the time.
        shared = self.problem.spec.train.model_dump(
            include={"seed", "checkpoint_every_steps", "checkpoint_every_seconds"}
        )
        # Without held-out rows nothing stops the trees, and their own default length is the safer one.
        rounds = math.ceil(model.budget.tree_length / rate) if self.problem.dataset.rows_in("validation") else None
        training = Train(**shared, max_steps=rounds, early_stopping=True, max_seconds=seconds)
        return own.model_copy(update={"learning_rate": rate}), training
