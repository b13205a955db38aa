"""The records that a report is made of, and its files: a page of HTML, and the same report as JSON.

All text in the records is plain text, which each renderer escapes.

Example:
    table = ReportTable.of(["Metric", "Value"], [["auc", Cell(text="0.91", detail="0.89 to 0.93")]])
    Report(title="churn", sections=[ReportSection(title="Metrics", blocks=[table])])
"""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

import jinja2
from pydantic import Field

from prefect_tensorflow.objectives.charts import Chart, DataUrl
from prefect_tensorflow.storage.entries import Attempt, StoredFile
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import CacheDocument, Record

Tone = Literal["plain", "good", "wary", "bad", "muted"]
PAGE = "report.html"
DATA = "report.json"


class Cell(Record):
    text: str
    detail: str = ""
    """What qualifies the text in smaller print, such as an interval."""
    tone: Tone = "plain"
    is_strong: bool = False
    image: DataUrl | None = None
    """What is shown in place of the text, where images can be."""


class ReportTable(Record):
    """A table whose first column says what each row is about."""

    kind: Literal["table"] = "table"
    header: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, header: Iterable[str], rows: Iterable[Iterable[Cell | str]]) -> Self:
        """A table in which a string stands for a plain cell."""
        cells = [[cell if isinstance(cell, Cell) else Cell(text=cell) for cell in row] for row in rows]
        return cls(header=list(header), rows=cells)


class Figures(Record):
    """Charts that stand side by side where there is room."""

    kind: Literal["figures"] = "figures"
    figures: list[Chart]
    are_small: bool = False


class Paragraph(Record):
    kind: Literal["paragraph"] = "paragraph"
    text: str
    tone: Tone = "plain"


class Heading(Record):
    kind: Literal["heading"] = "heading"
    text: str


class Bullets(Record):
    kind: Literal["bullets"] = "bullets"
    items: list[str]


class Code(Record):
    """Lines that are meant to be copied as they are."""

    kind: Literal["code"] = "code"
    text: str


ReportBlock = Annotated[ReportTable | Figures | Paragraph | Heading | Bullets | Code, Field(discriminator="kind")]


class ReportSection(Record):
    title: str
    subtitle: str = ""
    blocks: list[ReportBlock]
    is_key: bool = False
    """Whether a summary of the report, such as a run's page in Prefect, should repeat it."""
    is_private: bool = False
    """Whether it shows single rows, and so must not leave `root`."""


class Banner(Record):
    """The coloured box at the top of a report, which gives the verdict."""

    headline: str
    tone: Tone
    lines: list[str]
    next_step: str = ""
    arguments: str = ""
    """What the next step says to add to the command, to be copied as it is."""


class Report(CacheDocument):
    """A whole report or, without a banner, the body of one."""

    title: str
    subtitle: str = ""
    banner: Banner | None = None
    sections: list[ReportSection]

    def shareable(self, whole: str) -> Self:
        """The report as it may leave `root`. Its private sections only say that they are in the page `whole`."""
        text = f"They show single rows, which may be personal, so they are only in {whole}"
        left_out = {"blocks": [Paragraph(text=text, tone="muted")], "is_private": False}
        return self.replace(sections=[each.replace(**left_out) if each.is_private else each for each in self.sections])


def as_html(report: Report, is_fragment: bool = False) -> str:
    """The report as one page that needs no other file, or as a fragment whose styles leave a notebook's alone."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("prefect_tensorflow.evaluation", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("page.html").render(report=report, is_fragment=is_fragment)


def contents_of(report: Report) -> dict[str, bytes]:
    """The report's files, by name."""
    return {DATA: report.model_dump_json().encode(), PAGE: as_html(report).encode()}


def store_files(report: Report, attempt: Attempt) -> StoredFile:
    """Writes the report into an attempt at an entry, and returns its page."""
    return {name: attempt.write(name, content) for name, content in contents_of(report).items()}[PAGE]


def write_files(report: Report, folder: Location) -> None:
    for name, content in contents_of(report).items():
        (folder / name).write(content)


def read_beside(page: Location) -> Report | None:
    """The report that a page shows. None if the page has no JSON beside it."""
    return Report.read(page.parent / DATA)
