"""One result for each of several parameters of interest, shown as one."""

from collections.abc import Mapping, Sequence

from refprior.display.report import Report

_WIDEST = 110


def side_by_side(reports: Mapping[str, Report]) -> Report:
    """One table with the figures of every parameter, and each note once."""
    titles = (report.title.removeprefix(f"{name}: ") for name, report in reports.items())
    title = "; ".join(dict.fromkeys(titles))
    conclusions = [_about([name], own.conclusion) for name, own in reports.items() if own.conclusion]
    header, rows = (_stacked if any(report.header for report in reports.values()) else _columns)(reports)
    return Report(
        title[:1].upper() + title[1:],
        rows,
        header,
        " ".join(conclusions),
        shared_notes([(name, report.notes) for name, report in reports.items()]),
        any(report.conclusion_first for report in reports.values()),
    )


def shared_notes(notes: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Each note once, with the names that it concerns unless it concerns all."""
    concerned: dict[str, list[str]] = {}
    for name, own in notes:
        for note in dict.fromkeys(own):
            concerned.setdefault(note, []).append(name)
    return [note if len(names) == len(notes) else _about(names, note) for note, names in concerned.items()]


def _about(names: Sequence[str], text: str) -> str:
    return f"{', '.join(names[:4])}{f' and {len(names) - 4} more' * (len(names) > 4)}: {text}"


def _columns(reports: Mapping[str, Report]) -> tuple[list[str], list[list[str]]]:
    """A column for each parameter, or a row, whichever is narrow enough; or else a block for each."""
    figures = [{label: " ".join(cells) for label, *cells in report.rows} for report in reports.values()]
    labels = _merged([list(own) for own in figures])
    columns = [["", *reports], *([label, *(own.get(label, "") for own in figures)] for label in labels)]
    for table in (columns, [list(row) for row in zip(*columns, strict=True)]):
        if sum(2 + max(map(len, column)) for column in zip(*table, strict=True)) <= _WIDEST:
            return table[0], table[1:]
    pairs = zip(reports, figures, strict=True)
    return [], [[name * (k == 0), *row] for name, own in pairs for k, row in enumerate(own.items())]


def _stacked(reports: Mapping[str, Report]) -> tuple[list[str], list[list[str]]]:
    header = _merged([list(report.header) for report in reports.values()])
    cells = [(name, dict(zip(r.header, row, strict=False))) for name, r in reports.items() for row in r.rows]
    return ["Parameter", *header], [[name, *(own.get(key, "") for key in header)] for name, own in cells]


def _merged(lists: Sequence[list[str]]) -> list[str]:
    """Every label once. The longest list gives the order, as a two-sided parameter's holds the others'."""
    return list(dict.fromkeys(label for own in sorted(lists, key=len, reverse=True) for label in own))
