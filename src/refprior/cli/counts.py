"""A counting experiment typed as options."""

import re
from collections.abc import Sequence

import numpy as np

from refprior.errors import InputError
from refprior.io.quantities import Reading, parse_amount, parse_quantity, stacked
from refprior.io.tables import Table, Yields, assemble


def table_from_options(
    observed: Sequence[str], background: Sequence[str], signal: Sequence[str], estimate: Reading | None
) -> Table:
    """Read every ``-n``, ``-b`` and ``-s``. Commas separate bins, and each ``-b`` is one component."""
    for option, texts in (("--observed", observed), ("--signal", signal)):
        if len(texts) > 1:
            raise InputError(
                f"{option} is given twice; put commas between bins, as in {option} {','.join(texts)}"
            )
    if not background:
        raise InputError("the background is missing; give it with -b, as in -b 1.0+-0.2, or -b 0 for none")
    backgrounds = {}
    for number, text in enumerate(background, start=1):
        name, _, values = text.rpartition("=")
        name = name.strip() or ("background" if len(background) == 1 else f"background {number}")
        if name in backgrounds:
            raise InputError(f"--background {name} is given twice; give each component its own name")
        backgrounds[name] = _bins(values, f"--background {name}" if "=" in text else "--background")
    counts = (
        np.array([parse_amount(*cell) for cell in _bins(observed[0], "--observed")]) if observed else None
    )
    signals = _bins(signal[0], "--signal") if signal else None

    sizes = [] if counts is None else [("--observed", len(counts))]
    sizes += [("--background", len(yields)) for yields in backgrounds.values()]
    first, bins = sizes[0]
    if signals is not None:
        signals = list(signals) * bins if len(signals) == 1 else signals
        sizes.append(("--signal", len(signals)))
    for option, size in sizes:
        if size != bins:
            raise InputError(
                f"{first} has {bins} value{'s' * (bins > 1)} but {option} has {size}; give one for each bin. "
                "Commas separate bins, so write numbers as 1200.5"
            )
    places = [f"bin {number}" for number in range(1, bins + 1)] if bins > 1 else ["the input"]
    notes = [f"The background is the sum of {', '.join(backgrounds)}."] if len(backgrounds) > 1 else []
    if counts is not None and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", observed[0].strip()):
        notes.append(f"Commas separate bins, so -n {observed[0]} is read as {bins} counts, not as one.")
    yields = {name: _yields(cells) for name, cells in backgrounds.items()}
    return assemble(
        "the input", None, places, counts, _yields(signals) if signals else None, yields, estimate, notes
    )


def _yields(cells: Sequence[tuple[str, str]]) -> Yields:
    return Yields(stacked([parse_quantity(*cell) for cell in cells]), lambda row: cells[row][1])


def _bins(text: str, option: str) -> list[tuple[str, str]]:
    if re.search(r"\d,0\d\d", text):
        raise InputError(f"{option}: commas separate bins, so write {text} without commas inside numbers")
    cells = text.split(",")
    return [
        (cell, f"{option}, bin {i}" if len(cells) > 1 else option) for i, cell in enumerate(cells, start=1)
    ]
