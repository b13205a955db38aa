"""The artifacts on a flow run's page: one that sums the run up, the report that it links to, and those of the steps."""

import functools
import re
from collections.abc import Iterator, Sequence

from prefect.artifacts import create_markdown_artifact

from prefect_tensorflow.errors import printable, quoted
from prefect_tensorflow.evaluation.report import tables
from prefect_tensorflow.evaluation.report.document import (
    Figures,
    Paragraph,
    Report,
    ReportSection,
    ReportTable,
    read_beside,
)
from prefect_tensorflow.evaluation.report.opening import checks_table
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.steps.overview import Overview
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tasks import outbox
from prefect_tensorflow.tasks.markdown import as_text, of_blocks, of_report, of_section
from prefect_tensorflow.validation.results import ValidationResult

_MAX_MESSAGE_LENGTH = 1500
_PATHS = ("Input", "Output", "Bad rows", "Model", "Report")
"""The labels of the facts that are paths."""


def show(
    name: str, title: str, overview: Overview, report: Location | None = None, sections: Sequence[ReportSection] = ()
) -> None:
    """Posts the overview of a run of the model `name`, the `sections`, and the report's main ones with a link to it."""
    outbox.post(title.lower(), functools.partial(_send, name, title, overview, report, sections))


def state_message(overview: Overview) -> str:
    """The overview in a few lines of plain text, for the details of a run and for the end of its log."""
    reasons = overview.reason.splitlines()
    prose = " ".join([overview.headline, *overview.warnings, *(line for line in reasons if not _is_options(line))])
    lines = [prose if len(prose) <= _MAX_MESSAGE_LENGTH else f"{prose[:_MAX_MESSAGE_LENGTH]}…"]
    lines += filter(_is_options, reasons)
    if overview.next_step:
        lines.append(f"Next: {overview.next_step}")
    for label in ("Input", "Output", "Model"):
        if paths := overview.facts.get(label):
            lines.append(f"{label}: {paths[0]}" + (" and others" if paths[1:] else ""))
    return "\n".join(lines)


def _is_options(line: str) -> bool:
    """Whether a line of a reason is options for the command line, which must stay whole and by themselves."""
    return line.startswith("--set ")


def _send(
    name: str, title: str, overview: Overview, report: Location | None, sections: Sequence[ReportSection]
) -> None:
    link: list[str] = []
    details: list[str] = []
    if report:
        with outbox.best_effort("report"):
            link, details = _post_report(name, title, report)
    markdown = "\n\n".join([*_opening(overview), *link, *_facts(overview), *map(of_section, sections), *details])
    create_markdown_artifact(markdown, _key_of(name, title), description=f"{title}: {as_text(overview.headline)}")


def _post_report(name: str, title: str, page: Location) -> tuple[list[str], list[str]]:
    """Posts the report as an artifact of its own, and returns a link to it and its key sections."""
    if (report := read_beside(page)) is None:
        return ["This report exists only as a file of HTML. `prefect-tf report` opens it."], []
    report = report.shareable(page.url)
    key = _key_of(name, "report" if title == "Verdict" else f"{title} report")
    artifact = create_markdown_artifact(of_report(report), key, description="Report")
    # Relative, since the UI may lie behind a proxy's prefix. Every page with artifacts is 3 deep.
    link = f"**[Open the report](../../artifacts/artifact/{artifact})**"
    return [link], [of_section(section) for section in report.sections if section.is_key]


def _opening(overview: Overview) -> Iterator[str]:
    yield f"## {as_text(overview.headline)}"
    yield from (f"> **Warning:** {as_text(warning)}" for warning in overview.warnings)
    yield from (_code_block([line]) if _is_options(line) else as_text(line) for line in overview.reason.splitlines())
    if "--set" in overview.reason:
        yield "In a custom run's form, what follows `--set` goes under **overrides**, without the quotes around it."
    if overview.next_step:
        yield f"**Next:** {overview.next_step}"  # Not escaped: it is the package's own Markdown.


def _facts(overview: Overview) -> Iterator[str]:
    for label, lines in overview.facts.items():
        if label in _PATHS and lines:
            yield f"**{label}:**\n\n{_code_block(lines)}"  # A long path would run over the page's edge.
        elif len(lines) == 1:
            yield f"**{label}:** {as_text(lines[0])}"
        elif lines:
            yield "\n".join([f"**{label}:**\n", *(f"- {as_text(line)}" for line in lines)])


def _code_block(lines: list[str]) -> str:
    """The lines as they are, in a box that scrolls."""
    return "\n".join(f"    {printable(line)}" for line in lines)


def show_step(run: Run, step: str) -> None:
    """Posts the step's result as artifacts, if it has one, whether the step ran or was reused."""
    for title, markdown in _artifacts_of(getattr(run.outputs, step, None), run.workspace):
        key = _key_of(run.spec.name, title)
        outbox.post(f"artifact {key}", functools.partial(create_markdown_artifact, markdown, key, description=title))


def _key_of(name: str, title: str) -> str:
    """The key under which the UI lists a model's artifacts of one kind, over all runs."""
    return re.sub(r"[^a-z0-9]+", "-", f"{name}-{title}".lower()).strip("-")


def _artifacts_of(output: object, workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yields the title and the Markdown of each artifact of a step's output."""
    match output:
        case Dataset(schema=schema):
            columns = ReportTable.of(["Column", "Type"], ([column.name, column.type] for column in schema.columns))
            yield "Data summary", f"{of_section(tables.files_section(output))}\n\n{of_blocks([columns])}"
            for section in tables.bad_rows_sections(output, workspace):
                yield section.title, of_section(section)
        case ValidationResult(findings=findings, plan=plan):
            checks = [checks_table([], findings)] if findings else []
            left_out = [Paragraph(text=f"{quoted(name)} is left out: it {why}.") for name, why in plan.left_out.items()]
            if checks or left_out:
                yield "Data checks", of_blocks([*checks, *left_out])
        case Candidate(tuning=tuning) if tuning:
            yield "Trials", of_section(tables.trials_section(tuning))
        case Evaluation(report_body=body) if body:
            sections = {section.title: section for section in body.load(workspace, Report).sections}
            yield "Metrics", of_section(sections["Metrics"])
            blocks = sections["Model"].blocks if "Model" in sections else []
            figures = (figure for block in blocks if isinstance(block, Figures) for figure in block.figures)
            if curves := [figure for figure in figures if figure.caption == "Learning curves"]:
                yield "Learning curves", of_blocks([Figures(figures=curves)])
