"""The sections on what a run read and tried. The steps' artifacts in Prefect show them too."""

from collections import Counter

from prefect_tensorflow.errors import share_in_words
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.split_notes import in_words, moments_by_split
from prefect_tensorflow.results import RowCounts, Tuning
from prefect_tensorflow.storage.workspace import Workspace

_SHOWN_FILES = 50
_SHOWN_BAD_ROWS = 20
_TONES_OF_TRIALS: dict[str, doc.Tone] = {"finished": "plain", "pruned": "muted", "failed": "bad"}


def files_section(dataset: Dataset) -> doc.ReportSection:
    """Where the rows of each file went, and what was guessed in reading them."""
    counted = [(file.name, file.rows) for file in dataset.files[-_SHOWN_FILES:]]
    if len(dataset.files) > 1:
        counted.append(("All files", dataset.rows))
    kinds = [kind for kind, count in dataset.rows if count or kind not in ("incomplete", "gap")]
    header = ["File", *map(str.capitalize, kinds)]
    rows = ([name, *(f"{getattr(counts, kind):,}" for kind in kinds)] for name, counts in counted)
    blocks: list[doc.ReportBlock] = [doc.ReportTable.of(header, rows)]
    if moments := moments_by_split(dataset):
        spans = ([split, in_words(*times)] for split, times in moments.items())
        blocks.append(doc.ReportTable.of(["Split", f"Values of {dataset.schema.time}"], spans))
    blocks += [doc.Paragraph(text=warning, tone="bad") for warning in dataset.warnings]
    if dataset.schema.where:
        blocks.append(doc.Paragraph(text=f"The filter is: {dataset.schema.where.text}", tone="muted"))
    if dataset.related:
        features = Counter(column.related for column in dataset.schema.columns)
        matches = ([name, share_in_words(share), str(features[name] or "")] for name, share in dataset.matches.items())
        blocks.append(doc.ReportTable.of(["Related table", "Rows with a match", "Features"], matches))
    blocks += [doc.Paragraph(text=note, tone="muted") for note in dataset.notes]
    return doc.ReportSection(title="Files", subtitle=_last_of(len(dataset.files)), blocks=blocks)


def labelled_files_section(files: list[str], rows: RowCounts) -> doc.ReportSection:
    """The files on which a published version was judged, and which of their rows were left out."""
    left_out = (
        f"Of {rows.read:,} rows, {rows.rejected:,} were bad, {rows.filtered:,} were filtered out "
        f"and {rows.unlabelled:,} had no label."
    )
    blocks = [doc.Bullets(items=files[-_SHOWN_FILES:]), doc.Paragraph(text=left_out, tone="muted")]
    return doc.ReportSection(title="Files", subtitle=_last_of(len(files)), blocks=blocks)


def bad_rows_sections(dataset: Dataset, workspace: Workspace) -> list[doc.ReportSection]:
    """The place and the reason of the first bad rows. There is no section if no row is bad."""
    if not dataset.rejects:
        return []
    examples = [example for file in dataset.files for example in file.examples][:_SHOWN_BAD_ROWS]
    total, whole_list = dataset.rows.rejected, (workspace / dataset.rejects.path).url
    blocks = [doc.Bullets(items=examples), doc.Paragraph(text=f"The rows themselves are in {whole_list}", tone="muted")]
    subtitle = f"the first {len(examples):,} of {total:,}" if len(examples) < total else ""
    return [doc.ReportSection(title="Rejected rows", subtitle=subtitle, blocks=blocks)]


def trials_section(tuning: Tuning) -> doc.ReportSection:
    """The trials of a search for better settings, and the best settings in a form that can be pasted."""
    blocks: list[doc.ReportBlock] = [doc.Paragraph(text=tuning.in_words)]
    if tuning.yaml:
        advice = "To keep the best settings, put these sections in place of the spec's own, and remove tune:"
        blocks += [doc.Paragraph(text=advice), doc.Code(text=tuning.yaml)]
    rows = []
    for trial in tuning.best_first:
        outcome = doc.Cell(text=trial.outcome, detail=f"in {trial.seconds:.0f} s", tone=_TONES_OF_TRIALS[trial.state])
        rows.append((str(trial.number), outcome, trial.settings_in_words))
    blocks.append(doc.ReportTable.of(["Trial", "Outcome", "Settings"], rows))
    return doc.ReportSection(title="Trials", subtitle="the best first", blocks=blocks)


def _last_of(files: int) -> str:
    return f"the last {_SHOWN_FILES} of {files:,}" if files > _SHOWN_FILES else ""
