"""The part of `validate` that finds the new rows, and checks them against the current model."""

from prefect_tensorflow.errors import listed
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import obstacle_to_reading
from prefect_tensorflow.registry.leaks import leak_of
from prefect_tensorflow.registry.versions import LARGE_SKILL, Version
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.entries import DamagedFileError, first_damage
from prefect_tensorflow.validation import new_rows
from prefect_tensorflow.validation.checks import DataChecker
from prefect_tensorflow.validation.new_row_checks import LabelScore, NewRowChecks
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS, Delivery, Matching, judged_targets, references

_MATCH_ROWS = ChildFunction("prefect_tensorflow.validation.row_matching:match_rows")
_SCORE_LABELS = ChildFunction("prefect_tensorflow.validation.label_check:score_labels")
_NO_SKILL = "it is not known to beat a trivial guess clearly"


def check_new_rows(run: Run, checker: DataChecker, plan: FeaturePlan, current: Version) -> None:
    """Compares the new rows with the current model's data, and scores that model on their labels.

    Whatever cannot be checked gets a warning, so that no change to the spec switches a check off in silence.
    """
    dataset, workspace = checker.dataset, run.workspace
    try:
        current = current.with_intact_files(workspace)
    except DamagedFileError as damage:
        problem = f"{damage}, so new rows cannot be checked against version {current.number}."
        checker.report("damaged_model", f"{problem} Restore the file, or roll back to an intact version.")
        return
    matching = _match_rows(run, checker, current)
    _warn_of_rewritten_files(checker, matching, current)
    by_column = references(dataset, plan, current, matching, run.spec.checks.max_drift, workspace)
    old = {name: reference.statistics for name, reference in by_column.items() if reference}
    deliveries = new_rows.deliveries_of(dataset, new_rows.new_files(dataset, current), matching, old, workspace)
    if lacking := [name for name, reference in by_column.items() if not reference]:
        problem = f"No old row has {listed(lacking)} in the present form, so the new rows are not checked in that."
        checker.report("drift", problem, only_warn=True)
    usable = {name: reference for name, reference in by_column.items() if reference}
    comparison = NewRowChecks(checker, deliveries, usable, current)
    for delivery, scores in zip(deliveries, _score_labels(run, checker, comparison, deliveries, current), strict=True):
        comparison.check(delivery, scores)


def _match_rows(run: Run, checker: DataChecker, current: Version) -> Matching:
    """Looks for the current model's rows in the new files, if some of its own files have changed or gone."""
    dataset, workspace = checker.dataset, run.workspace
    left_out = {file.digest: file.rows.incomplete for file in dataset.files}
    if all(file.incomplete <= left_out.get(file.digest, -1) for file in current.card.files):
        return Matching()
    not_stored = Matching(obstacle=f"the records of version {current.number} are no longer stored")
    earlier = current.dataset(workspace)
    if earlier is None:
        return not_stored
    replaced, new = new_rows.replaced_files(earlier, dataset), new_rows.new_files(dataset, current)
    if first_damage((shard.file for shard in new_rows.shards_of(earlier, replaced)), workspace):
        return not_stored
    arguments = {"dataset": dataset, "earlier": earlier, "current": current, "workspace": workspace}
    matching = Matching.model_validate(run.call(_MATCH_ROWS, **arguments))
    if matching.rewritings:
        old_files = [earlier.files[index] for index in replaced]
        new_files = [dataset.files[index] for index in new]
        checker.check_gained_rows(old_files, new_files, matching.lost, current)
    return matching


def _warn_of_rewritten_files(checker: DataChecker, matching: Matching, current: Version) -> None:
    """Warns of rows with other labels than before, and of files whose old rows may hide bad new ones."""
    dataset, old_names = checker.dataset, {file.name for file in current.card.files}
    for rewriting in matching.rewritings:
        if rewriting.relabelled:
            problem = f"{rewriting.relabelled:,} rows of {dataset.files[rewriting.file].name} have other labels than"
            checker.report("suspect_labels", f"{problem} they had for version {current.number}.", only_warn=True)
    old_digests = {file.digest for file in current.card.files}
    data, matched = checker.spec.data, {rewriting.file for rewriting in matching.rewritings}
    for index in new_rows.new_files(dataset, current):
        file = dataset.files[index]
        is_changed_snapshot = data.query and file.role == "train" and matching.lost and not matched
        # Under `data.window` old files go as new ones come, so there a new name means new rows.
        is_unmatched = matching.obstacle and not data.window
        may_have_old_rows = file.name in old_names or is_unmatched or is_changed_snapshot
        if may_have_old_rows and index not in matched and file.digest not in old_digests:
            obstacle = matching.obstacle or f"few of its rows are as they were for version {current.number}"
            problem = f"{file.name} is checked as a whole, since {obstacle}. Old rows in it could hide bad new ones."
            checker.report("drift", problem, only_warn=True)


def _has_leaked(current: Version, dataset: Dataset, run: Run) -> bool:
    """Whether its score promises more than new rows can give.

    That can also be so if the dataset is split as it was. But entities that merely recur will do so in new rows too.
    """
    if dataset.has_overlapping_labels and dataset.leaks_under(current.card.split):
        return True
    return leak_of(current, dataset, run.workspace) is not None


def _score_labels(
    run: Run, checker: DataChecker, comparison: NewRowChecks, deliveries: list[Delivery], current: Version
) -> list[dict[str, LabelScore]]:
    """Returns the current model's scores on each delivery, by target. Warns of the labels that it cannot check."""
    schema = checker.dataset.schema
    scores: list[dict[str, LabelScore]] = [{} for _ in deliveries]
    scored = [
        i
        for i, delivery in enumerate(deliveries)
        if delivery.rows >= LEAST_CHECKED_ROWS and delivery.kind != "changed rows"
    ]
    if not scored or not schema.targets or run.spec.checks.suspect_labels == "ignore":
        return scores

    def warn(reason: str, targets: list[str]) -> None:
        which = "" if targets == schema.targets else f" in {listed(targets)}"
        checker.warn("suspect_labels", f"Version {current.number} cannot check the new labels{which}: {reason}.")

    label_columns = judged_targets(current.card, schema)
    obstacle = obstacle_to_reading(current.card, schema) if label_columns else "it has another target"
    if not obstacle and _has_leaked(current, checker.dataset, run):
        obstacle = "its split leaked, so its true lead over a guess is not known"
    if not obstacle and len(current.card.tasks) == 1 and (current.skill or 0) < LARGE_SKILL:
        obstacle = _NO_SKILL
    if obstacle:
        warn(obstacle, schema.targets)
        return scores
    if others := [name for name in schema.targets if name not in label_columns.values()]:
        warn("it does not predict them", others)
    results = run.call(
        _SCORE_LABELS,
        dataset=checker.dataset,
        samples=[deliveries[index].sample for index in scored],
        renamings=[comparison.mappable_renamings(deliveries[index]) for index in scored],
        label_columns=label_columns,
        current=current,
        workspace=run.workspace,
    )
    for index, result in zip(scored, results, strict=True):
        scores[index] = {name: LabelScore.model_validate(score) for name, score in result.items()}
        if undefined := [name for name in label_columns.values() if name not in result]:
            warn(f"its skill on {deliveries[index].name} is undefined", undefined)
    if weak := sorted({name for own in scores for name, score in own.items() if not score.is_informative}):
        warn(_NO_SKILL, weak)
    return scores
