"""The members of a blend that are gradient-boosted trees."""

from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.trees.boosting import grow
from prefect_tensorflow.models.trees.family import MOST_CELLS, Grower, summary_of
from prefect_tensorflow.models.trees.features import TreeFeatures, tabular
from prefect_tensorflow.models.trees.parameters import obstacle_to_trees, trees_in_a_round
from prefect_tensorflow.models.trees.target_encoding import TargetEncoding
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.spec.training import Train

_SMALLEST_SAMPLE = 5000
"""Trees from a smaller sample would add little to members that have seen all rows."""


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
        affordable_rows, obstacle = MOST_CELLS // (trees * columns), obstacle_to_trees(head)
        if not obstacle and affordable_rows < min(problem.dataset.rows_in("train"), _SMALLEST_SAMPLE):
            obstacle = f"{trees:,} trees a round on {columns:,} columns would take too long"
        if obstacle:
            return FittedMembers({}, notes=[f"The blend has no trees, as {obstacle}."])

        # The other keys of `train` are the networks'. Trees take their length from early stopping and the time.
        shared = problem.spec.train.model_dump(include={"seed", "checkpoint_every_steps", "checkpoint_every_seconds"})
        settings = Train(**shared, max_seconds=seconds)
        most_rows = min(model.max_rows // (folds * len(head.parts)), affordable_rows)
        grower = Grower(self.folded, features, encoding, most_rows)
        by_name = {name: grower.boostings(model.tree_settings(name), settings, name) for name in self.names}
        boostings = [boosting for by_target in by_name.values() for boosting in by_target]
        grow(boostings, stop=self.lane.stop, free_cores=lambda: self.lane.cores)
        return FittedMembers(
            {name: grower.compiled(by_target, name) for name, by_target in by_name.items()},
            training=summary_of(by_name[self.names[0]]),
            stored_work=[boosting.last_checkpoint for boosting in boostings],
        )
