"""A report as files: a page of HTML for people, and beside it the same report as JSON for other renderers."""

import jinja2

from prefect_tensorflow.evaluation.report.document import Report
from prefect_tensorflow.storage.entries import Attempt, StoredFile
from prefect_tensorflow.storage.locations import Location

PAGE = "report.html"
DATA = "report.json"


def as_html(report: Report) -> str:
    """The report as one page that needs no other file."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("prefect_tensorflow.evaluation", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("page.html").render(report=report)


def contents_of(report: Report) -> dict[str, bytes]:
    """The report's files, by name."""
    return {DATA: report.model_dump_json().encode(), PAGE: as_html(report).encode()}


def store(report: Report, attempt: Attempt) -> StoredFile:
    """Writes the report into an attempt at an entry, and returns its page."""
    return {name: attempt.write(name, content) for name, content in contents_of(report).items()}[PAGE]


def write(report: Report, folder: Location) -> Location:
    """Writes the report into a folder, and returns its page."""
    for name, content in contents_of(report).items():
        (folder / name).write(content)
    return folder / PAGE


def read_beside(page: Location) -> Report | None:
    """The report that a page shows. None if only the page is there, as with those of releases before 0.3."""
    return Report.read(page.parent / DATA)
