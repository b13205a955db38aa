"""How files and their columns are read."""

import codecs
import zoneinfo
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from prefect_tensorflow.spec.paths import Url
from prefect_tensorflow.spec.section import Custom, Section

ColumnType = Literal["number", "category", "timestamp", "text", "set", "vector", "image", "sequence"]
DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal[".", ","]


class DataField(Section):
    """How one column is read."""

    column: str
    """The column's name."""
    type: ColumnType | None = None
    """The column's type; inferred when absent."""
    length: PositiveInt | Literal["variable"] | None = None
    """For a column of lists: how many values each row must hold, or `variable`."""
    default: float | str | None = None
    """Stands in for a missing value, in training and in the exported model."""
    missing: list[str] = []
    """Values that mean "missing" in this column, such as -1."""
    labels: dict[str, str] = {}
    """For a target of labels: labels to read as other labels, as in `{churned: "yes", stayed: "no"}`."""
    separator: str | None = Field(None, min_length=1)
    """For the target of `multilabel`: what stands between its labels. By default the first of `|` `;` `,` that
    the data has."""
    date_format: str | None = None
    """A `strptime` format, for dates in an unusual spelling."""
    timezone: str | None = None
    """The zone of the column's clock times, such as `America/New_York`. A time with an offset is moved to that zone,
    and one without is taken to be in it."""
    first_year: int | None = Field(None, ge=1, le=9900)
    """The first of the hundred years that a year of two digits can mean. With 1930, 55 is 1955 and 29 is 2029."""
    folder: Url | None = None
    """Where the paths of an image column start. By default at the table's own folder."""
    shape: list[PositiveInt] | None = Field(None, min_length=2, max_length=3)
    """For images that are raw uint8 buffers: [height, width], and the channels if you like."""
    height_column: str | None = None
    """For raw images of many sizes: the column with their height."""
    width_column: str | None = None
    """For raw images of many sizes: the column with their width."""

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str | None) -> str | None:
        if name is not None and name not in zoneinfo.available_timezones():
            raise ValueError("not a known time zone. Give a name such as America/New_York, Europe/Berlin or UTC.")
        return name

    @model_validator(mode="after")
    def _check_image(self) -> Self:
        if (self.height_column is None) != (self.width_column is None) or (self.shape and self.height_column):
            raise ValueError("a raw image takes either shape, or both height_column and width_column.")
        if (self.shape or self.height_column or self.folder) and self.type != "image":
            raise ValueError("folder, shape, height_column and width_column need type: image.")
        return self


class Reading(Section):
    """How files are parsed. Whatever is absent is detected, file by file."""

    format: Literal["csv", "parquet", "jsonl", "json", "xlsx", "lines", "tfrecord"] | None = None
    """The files' format. `csv` covers any delimiter."""
    reader: Custom | None = None
    """A `CustomReader`, for a format of your own."""
    encoding: str | None = None
    """The text encoding, such as `latin-1`."""
    delimiter: str | None = None
    """The character between cells."""
    quote: Literal['"', "'", "none"] | None = None
    """The character around cells; `none` makes quotes ordinary characters."""
    escape: Literal["backslash", "none"] | None = None
    """Whether a backslash stands before a quote inside a cell, as Spark and R write it. Doubled quotes need no key."""
    skip_rows: int | None = Field(None, ge=0)
    """The number of lines above the header."""
    header: bool | None = None
    """Whether the first row holds the column names."""
    columns: list[str] | None = None
    """The column names, for files without a header."""
    parallel: list[str] | None = Field(None, min_length=2, max_length=2)
    """For parallel text files: with `[en, fr]`, each line of train.en goes with that of train.fr. The two names are
    the columns, and `target` must name the second."""
    sheet: str | None = None
    """The sheet of a workbook."""
    decimal: DecimalMark | None = None
    """The decimal mark. The other of the two marks then groups thousands."""
    date_order: DateOrder | None = None
    """How to read a date such as 01/02/2024."""
    missing: list[str] = []
    """Values that mean "missing" in every column, besides the usual marks in number and date columns."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("not a known encoding. Try utf-8, utf-16, cp1252 or latin-1.") from None

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in "\r\n\"'"):
            raise ValueError("must be one ASCII character, and neither a quote nor a line end.")
        return delimiter
