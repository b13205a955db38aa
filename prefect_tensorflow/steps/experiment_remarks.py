"""The warnings and the notes of an experiment."""

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.experiments.results import HeldOut, Measured
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing import split_notes, views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.splits import split_by
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.resolution import named_columns
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.summary import notes_on_features, notes_on_reading
from prefect_tensorflow.steps.validate import check_directions, check_leakage
from prefect_tensorflow.validation.checks import DataChecker, split_warnings


def data_warnings(run: Run, rows: Dataset, objective: JointObjective, plan: FeaturePlan) -> list[str]:
    """What the checks of columns, leakage and directions find. They stop no experiment, as that publishes nothing."""
    checker = DataChecker(run.spec, rows)
    checker.check_columns(has_stored_schema=True, current=None)
    check_leakage(run, checker, plan, current=None)
    check_directions(run, checker, objective, plan)
    return [
        f"{each.message} A run would stop here." if each.action == "stop" else each.message for each in checker.findings
    ]


def score_warnings(spec: Spec, dataset: Dataset, plan: FeaturePlan, measured: Measured) -> list[str]:
    """A warning for a split that flatters the scores, and for each target that the model only guesses."""
    warnings = list(dataset.warnings)
    if measured.answers.has_copies_across_folds:
        warnings += split_warnings(spec, dataset, plan)
    for target in measured.evidence.targets:
        if target.lead and target.lead.is_a_guess:
            model = f"model of {quoted(target.name)}" if target.name else "model"
            warnings.append(f"The {model} is no better than a guess that ignores its input.")
    return warnings


def notes(spec: Spec, dataset: Dataset, held: HeldOut, plan: FeaturePlan, of_runs: InferredSchema | None) -> list[str]:
    """What was guessed or left out, and how a run would differ. `of_runs` is the schema that runs have stored."""
    on_gaps = _on_gaps_of_a_run(spec, dataset)
    found = [note for note in notes_on_reading(spec, dataset) if note not in on_gaps]
    if overlapping := views.for_experiment(dataset).rows.gap - dataset.rows.test:
        found.append(f"{overlapping:,} rows are left out, since their labels reach into the test rows.")
    if held.rows_in_doubt:
        found.append(
            f"{held.rows_in_doubt:,} rows are left out, since the unchanged columns cannot tell which are test rows."
        )
    return [*found, *notes_on_features(spec, plan), *_differences_from_a_run(spec, dataset, held, plan, of_runs)]


def _on_gaps_of_a_run(spec: Spec, dataset: Dataset) -> set[str]:
    """The notes on a run's gaps and validation rows, which an experiment does not have."""
    files = [file.replace(rows=file.rows.model_copy(update={"gap": 0})) for file in dataset.files]
    without = dataset.replace(files=files, split=dataset.split.replace(validation=0.0))
    return set(split_notes.notes(spec.data, dataset)) - set(split_notes.notes(spec.data, without))


def _differences_from_a_run(
    spec: Spec, dataset: Dataset, held: HeldOut, plan: FeaturePlan, of_runs: InferredSchema | None
) -> list[str]:
    """A note on each way in which a run of the same spec would train another model."""
    notes = ["tune is left out: the experiment has the spec's own settings."] if spec.tune.has_budget else []
    if of_runs:
        named = {*of_runs.names, *named_columns(spec)}
        if new := [name for name in plan.columns if name in dataset.inferred.names and name not in named]:
            notes.append(
                f"The schema of this model's runs lacks {listed(new)}. For a run to use one, list it under features."
            )
    elif held.rows or _splits_by_other_columns(spec, dataset, plan):
        notes.append(
            "The test rows are those of an earlier experiment. A first run with these columns would hold out others. "
            "To keep them, name a key or data.test."
        )
    if any(dataset.schema[name].related for name in plan.columns):
        notes.append("The features of related tables were chosen on these rows, which can flatter the scores a little.")
    return notes


def _splits_by_other_columns(spec: Spec, dataset: Dataset, plan: FeaturePlan) -> bool:
    """Whether the test rows are chosen by a hash of other columns than those that the model sees."""
    if not _hashes_whole_rows(spec, dataset):
        return False
    seen = {column.name for column in Derivation.of(dataset.schema).giving(plan.columns).inputs if not column.related}
    return seen != {column.name for column in dataset.split.columns}


def _hashes_whole_rows(spec: Spec, dataset: Dataset) -> bool:
    """Whether there are test rows that no key, entity, time or file sets apart, but a hash of their values."""
    return split_by(spec, dataset.schema) == "rows" and not spec.key and bool(dataset.split.test)
