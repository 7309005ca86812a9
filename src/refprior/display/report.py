"""What a result shows, and its rendering as text, HTML and JSON."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH = 100


@dataclass(frozen=True)
class Report:
    """A titled table of text, with sentences after it.

    Attributes
    ----------
    header
        Column names. Without them each row is a label followed by its value.
    conclusion
        The sentence a reader must not miss.
    notes
        Assumptions and cautions.
    conclusion_first
        Whether the conclusion stands above the table.
    """

    title: str
    rows: Sequence[Sequence[str]] = ()
    header: Sequence[str] = ()
    conclusion: str = ""
    notes: Sequence[str] = ()
    conclusion_first: bool = False

    def text(self) -> str:
        """Plain text for a terminal."""
        rows = [[_printable(cell) for cell in row] for row in [self.header, *self.rows] if row]
        columns = max(map(len, rows), default=0)
        widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(columns)]
        table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        notes = [
            textwrap.fill(_printable(n), _WIDTH, initial_indent="- ", subsequent_indent="  ")
            for n in self.notes
        ]
        conclusion = textwrap.fill(_printable(self.conclusion), _WIDTH)
        blocks = ["\n".join([_printable(self.title), *table]), "\n".join(notes)]
        blocks.insert(0 if self.conclusion_first else 1, conclusion)
        return "\n\n".join(filter(None, blocks))

    def html(self) -> str:
        """An HTML fragment for a notebook."""
        rows = [_html_row("th", self.header), *(_html_row("td", row) for row in self.rows)]
        conclusion = f"<p><b>{_escape(self.conclusion)}</b></p>" if self.conclusion else ""
        notes = "".join(f"<li>{_escape(note)}</li>" for note in self.notes)
        blocks = [
            f"<b>{_escape(self.title)}</b><table>{''.join(rows)}</table>",
            notes and f"<ul>{notes}</ul>",
        ]
        blocks.insert(0 if self.conclusion_first else 1, conclusion)
        return f"<div>{''.join(blocks)}</div>"


class Result:
    """Prints a result through its report. Dataclasses that inherit this set ``repr=False``."""

    def report(self) -> Report:
        """What people are shown."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def titled(title: str, parameter: str) -> str:
    """A title after the name of its parameter of interest, if that has one."""
    if not parameter or title.startswith(f"{parameter}: "):
        return title
    is_name = title.startswith("Bayes") or title[1:2].isupper()
    return f"{parameter}: {title if is_name else title[:1].lower() + title[1:]}"


def naming(parameter: str) -> dict[str, str]:
    """The JSON key that names a parameter of interest, if it has a name."""
    return {"parameter": parameter} if parameter else {}


def value_in_words(parameter: str, value: float) -> str:
    """Such as "c = 2", or "strength 2"."""
    return f"{parameter} = {value:g}" if parameter else f"strength {value:g}"


def with_errors(**values: Any) -> dict[str, Any]:
    """Each value under its name, and its numerical error under ``<name>_error``."""
    fields = {}
    for name, value in values.items():
        fields[name], fields[f"{name}_error"] = value, _error_of(value)
    return fields


def strict_json(value: Any) -> Any:
    """The value in JSON's own types: NaN becomes null and infinities become strings."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return strict_json(value.tolist())
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, float):
        return None if math.isnan(value) else str(float(value)) if math.isinf(value) else float(value)
    return value


def _error_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_error_of(item) for item in value]
    return None if value is None else value.error


def _printable(text: str) -> str:
    """Control characters in a user's names must not drive the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def _escape(text: str) -> str:
    # Notebooks would typeset whatever lies between two bare dollar signs.
    return html.escape(text).replace("$", "<span>$</span>")


def _html_row(tag: str, cells: Sequence[str]) -> str:
    inner = "".join(f'<{tag} style="text-align:left">{_escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{inner}</tr>" if inner else ""
