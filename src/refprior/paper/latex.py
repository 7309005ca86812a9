"""A table as LaTeX that needs no packages or fonts, and in which any name stays text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from refprior.paper.cells import Column, Sheet, Written

_LONGEST_FLOAT = 30
# In points: the text of an article, the space between columns, and a digit at each size.
_LINE, _GAP, _SMALL, _TINY = 345, 8, 4.6, 4.0
_GREEK = {
    c: unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA")
    for c in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_GREEK = {c: name.lower() if c.islower() else name.capitalize() for c, name in _GREEK.items()}
_LIGATURE = re.compile(r"(?<=[-`'!?])(?=[-`'])")
_SIGNS = {"±": "pm", "×": "times", "≥": "geq", "≤": "leq", "→": "to", "∞": "infty", "√": "surd", "ℓ": "ell"}
_SIGNS |= {
    "≈": "approx",
    "·": "cdot",
    "µ": "mu",
    "\\": "backslash",
    "{": "{",
    "}": "}",
    "~": "sim",
    "†": "dagger",
}
_REPLACEMENTS = {
    **{c: f"\\{c}" for c in "#$%&_"},
    **{c: f"$\\{name}$" for c, name in (_GREEK | _SIGNS).items()},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"$^{{{plain}}}$" for c, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)},
    **{c: f"$_{{{plain}}}$" for c, plain in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)},
    # After the end of a row, [ and * would be read as its options.
    **{c: f"{{{c}}}" for c in "[]*"},
    **{"^": r"\^{}", '"': r"\texttt{\char34}", "−": "$-$", "–": r"\textendash{}", "…": r"\dots{}"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)


def latex_table(sheet: Sheet) -> str:
    """A ``table`` with its caption, or a ``longtable`` if it is too long for a page; several if too wide."""
    leading = sheet.columns[: sheet.breaks[0]] if sheet.breaks else []
    parts: list[list[Column]] = []
    for start, end in pairwise([*(sheet.breaks or [0]), len(sheet.columns)]):
        if not parts or _width([*parts[-1], *sheet.columns[start:end]], _TINY) > _LINE:
            parts.append(list(leading))
        parts[-1] += sheet.columns[start:end]
    sheets = [Sheet(f"{sheet.title}, continued", columns) for columns in parts]
    sheets[0] = replace(sheets[0], title=sheet.title, conclusion=sheet.conclusion)
    sheets[-1] = replace(sheets[-1], notes=sheet.notes)
    lines = [f"% {escape(caution)}" for caution in sheet.cautions]
    return "\n".join([*lines, *(line for part in sheets for line in _lines(part))]) + "\n"


def _width(columns: Sequence[Column], digit: float) -> float:
    """Roughly, in points."""

    def length(text: str) -> float:
        return len(text) - 0.35 * sum(map(text.count, ".() []"))

    texts = ([c.heading, *(w if isinstance(w, str) else w.text() for w in c.written())] for c in columns)
    return sum(_GAP + digit * max(map(length, column)) for column in texts)


def _lines(sheet: Sheet) -> list[str]:
    report, columns = sheet.report(), sheet.columns
    caption = escape(" ".join(filter(None, [f"{report.title}.", report.conclusion])))
    layout = "".join("l" if column.is_text else "r" for column in columns)
    head = [r"\hline\hline", _row(list(map(_heading, columns))), r"\hline"]
    body = [_row([escape(c) if isinstance(c, str) else _number(c) for c in row]) for row in sheet.rows()]
    size = r"\small" if _width(columns, _SMALL) <= _LINE else r"\scriptsize"
    look = size + r"\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.3}"
    notes = [r"\par\smallskip\noindent\parbox{\linewidth}{\footnotesize", *map(escape, report.notes), "}"]
    notes = notes if report.notes else []
    if len(body) <= _LONGEST_FLOAT:
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}", r"\smallskip", look]
        # A table wider than the text reaches into both margins.
        lines += [rf"\makebox[\linewidth]{{\begin{{tabular}}{{{layout}}}", *head, *body]
        lines += [r"\hline\hline", r"\end{tabular}}"]
        lines += [*notes, r"\end{table}"]
    else:
        lines = [
            r"% Needs \usepackage{longtable}.",
            r"\begingroup",
            look + r"\setlength{\LTleft}{0pt plus 1fill minus 1fill}\setlength{\LTright}{\LTleft}",
            rf"\begin{{longtable}}{{{layout}}}",
        ]
        lines += [rf"\caption{{{caption}}}\\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*body, r"\hline\hline", r"\end{longtable}", *notes, r"\par\endgroup"]
    return lines


def escape(text: str) -> str:
    """Text that prints as it stands. A character that LaTeX's own fonts lack is shown by its number."""
    return _LIGATURE.sub("{}", "".join(map(_character, unicodedata.normalize("NFC", text))))


def _character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if not character.isprintable():
        return " "
    if character.isascii():
        return character
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(column: Column) -> str:
    if not column.latex:
        return escape(column.heading)
    return column.latex + (f" [{escape(column.unit)}]" if column.unit else "")


def _number(number: Written) -> str:
    text = number.value.replace("∞", r"\infty")
    text += (
        rf" \pm {number.sd}" if number.sd else f"^{{+{number.up}}}_{{-{number.down}}}" if number.up else ""
    )
    if number.power:
        text = (f"({text})" if number.sd else text) + rf" \times 10^{{{number.power}}}"
    return f"${text}$"
