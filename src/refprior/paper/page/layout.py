"""What a page holds, and its rendering. The template escapes every piece of text."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from refprior.display.report import Report
from refprior.paper.pictures import Picture

_NUMBER = re.compile(r"[\[(]?[-−+]?[\d∞][\d\s.,e±()+−%\]-]*|[-–]?|free|failed")


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, pictures, tables and notes, in that order.

    Attributes
    ----------
    style
        "alert" for failures, "quote" for text to copy, "record" for digests and settings, or "beside" for
        a table next to its picture.
    """

    heading: str
    paragraphs: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Report] = ()
    notes: Sequence[str] = ()
    style: str = ""

    def __bool__(self) -> bool:
        return bool(self.paragraphs or self.pictures or self.tables or self.notes)


@dataclass(frozen=True)
class Page:
    """A title, the verdict and the leading figures as (label, value), and then the sections."""

    title: str
    subtitle: str
    verdict: Sequence[str]
    headlines: Sequence[tuple[str, str]]
    sections: Sequence[Section]

    def html(self) -> str:
        """The whole page, with its pictures inside it."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("refprior.paper.page", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=_printable,
        )
        environment.filters |= {"embedded": _embedded, "numeric_columns": _numeric_columns}
        return environment.get_template("page.html").render(
            page=self, sections=list(filter(None, self.sections))
        )


def _printable(value: object) -> object:
    """Control characters could hide or reorder the text around a name."""
    if type(value) is not str or value.isprintable():
        return value
    return "".join(c if c.isprintable() else " " for c in value)


def _embedded(picture: Picture) -> str:
    # As an image, a picture can neither run a script nor clash with another's identifiers.
    return "data:image/svg+xml;base64," + base64.b64encode(picture.saved("svg")).decode()


def _numeric_columns(table: Report) -> list[int]:
    return [
        column
        for column in range(1, len(table.header))
        if all(_NUMBER.fullmatch(row[column]) for row in table.rows if column < len(row))
    ]
