"""The artifact that sums up a flow run, and the report that it links to."""

import functools
from collections.abc import Iterator

from prefect.artifacts import create_markdown_artifact

from prefect_tensorflow.errors import printable
from prefect_tensorflow.evaluation.report.files import read_beside
from prefect_tensorflow.steps.overview import Overview
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.tasks import outbox
from prefect_tensorflow.tasks.artifacts import key_of
from prefect_tensorflow.tasks.markdown import as_text, of_report, of_section

_MAX_MESSAGE_LENGTH = 1500
_PATHS = ("Input", "Output", "Bad rows", "Model", "Report")
"""The labels of the facts that are paths."""


def show(name: str, title: str, overview: Overview, report: Location | None = None) -> None:
    """Posts the overview of a run of the model `name`, with the report's main sections and a link to the whole."""
    outbox.post(title.lower(), functools.partial(_send, name, title, overview, report))


def state_message(overview: Overview) -> str:
    """The overview in a few lines of plain text, for the details of a run and for the end of its log."""
    reasons = overview.reason.splitlines()
    story = " ".join([overview.headline, *overview.warnings, *(line for line in reasons if not _is_to_paste(line))])
    lines = [story if len(story) <= _MAX_MESSAGE_LENGTH else f"{story[:_MAX_MESSAGE_LENGTH]}…"]
    lines += filter(_is_to_paste, reasons)
    if overview.next_step:
        lines.append(f"Next: {overview.next_step}")
    for label in ("Input", "Output", "Model"):
        if paths := overview.facts.get(label):
            lines.append(f"{label}: {paths[0]}" + (" and others" if paths[1:] else ""))
    return "\n".join(lines)


def _is_to_paste(line: str) -> bool:
    """Whether a line of a reason is options for the command line, which must stay whole and by themselves."""
    return line.startswith("--set ")


def _send(name: str, title: str, overview: Overview, report: Location | None) -> None:
    link: list[str] = []
    details: list[str] = []
    if report:
        with outbox.best_effort("report"):
            link, details = _post_report(name, title, report)
    markdown = "\n\n".join([*_opening(overview), *link, *_facts(overview), *details])
    create_markdown_artifact(markdown, key_of(name, title), description=f"{title}: {as_text(overview.headline)}")


def _post_report(name: str, title: str, page: Location) -> tuple[list[str], list[str]]:
    """Posts the report as an artifact of its own, and returns a link to it and its key sections."""
    if (report := read_beside(page)) is None:
        return ["This report exists only as a file of HTML. `prefect-tf report` opens it."], []
    report = report.shareable(page.url)
    key = key_of(name, "report" if title == "Verdict" else f"{title} report")
    artifact = create_markdown_artifact(of_report(report), key, description="Report")
    # Relative, since the UI may lie behind a proxy's prefix. Every page with artifacts is 3 deep.
    link = f"**[Open the report](../../artifacts/artifact/{artifact})**"
    return [link], [of_section(section) for section in report.sections if section.is_key]


def _opening(overview: Overview) -> Iterator[str]:
    yield f"## {as_text(overview.headline)}"
    yield from (f"> **Warning:** {as_text(warning)}" for warning in overview.warnings)
    yield from (_code_block([line]) if _is_to_paste(line) else as_text(line) for line in overview.reason.splitlines())
    if "--set" in overview.reason:
        yield "In a custom run's form, what follows `--set` goes under **overrides**, without the quotes around it."
    if overview.next_step:
        yield f"**Next:** {overview.next_step}"  # Ours, with code spans that are meant.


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
