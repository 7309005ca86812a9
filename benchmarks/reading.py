"""CPU time to read inputs of ten times the usual size. Run: python benchmarks/reading.py"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import uproot

from refprior.io.events import EventFiles
from refprior.io.loading import load
from refprior.io.simplified import read_covariance

NAMES = ("region", "observed", "background", "background_error", "signal", "signal_error")


def cases(folder):
    """Each case's title, its file, written as it is reached, and its reader."""
    rng = np.random.default_rng(1)

    def saved(name, text):
        (folder / name).write_text(text, encoding="utf-8")
        return folder / name

    def events(path):
        return EventFiles().read(path, ["mass"], None, {"channel": 1})

    backgrounds = rng.uniform(5, 500, 100_000).round(2).tolist()
    rows = [(f"SR{i}", round(b), b, round(b / 10, 3), 1.5, 0.25) for i, b in enumerate(backgrounds)]
    text = "\n".join(",".join(map(str, row)) for row in [NAMES, *rows])
    yield "100,000 rows", saved("a.csv", text), load
    yield "The same with decimal commas", saved("b.csv", text.replace(",", ";").replace(".", ",")), load
    text = "".join("{},{},{} ± {},{} ± {}\n".format(*row) for row in rows)
    yield "The same with ± in the cells", saved("c.csv", f"region,observed,background,signal\n{text}"), load
    text = json.dumps([dict(zip(NAMES, row, strict=True)) for row in rows])
    yield "The same in JSON", saved("d.json", text), load

    np.savetxt(folder / "matrix.csv", rng.random((2000, 2000)), "%.6g", ",")
    yield "A 2,000 × 2,000 matrix", folder / "matrix.csv", read_covariance

    masses = rng.uniform(100, 160, 10**6)
    text = "".join(f"{i % 2},{mass:.4f}\n" for i, mass in enumerate(masses.tolist()))
    yield "Ten million events in CSV", saved("events.csv", "channel,mass\n" + 10 * text), events
    with uproot.recreate(folder / "events.root") as file:
        file.mktree("events", {"mass": np.tile(masses.astype("f4"), 10), "channel": np.arange(10**7) % 2})
    yield "Ten million events in a TTree", folder / "events.root", events

    yield "A card of 10,000 columns and 4,000 rows", saved("card.txt", counting_card(2000, 5, 4000)), load

    with uproot.recreate(folder / "shapes.root") as file:
        sides = ["", *(f"_s{row}{side}" for row in range(40) for side in ("Up", "Down"))]
        names = ["data_obs", *(f"p{p}{side}" for p in range(8) for side in sides)]
        file.update({name: (rng.integers(50, 60, 20) * 1.0, np.arange(21.0)) for name in names})
    yield "A card that names 40,000 histograms", saved("binned.txt", binned_card(60, 8, 40)), load


def card_top(bins, processes, rate):
    columns = [(f"b{b}", f"p{p}", p, rate) for b in range(bins) for p in range(processes)]
    lines = zip(("bin", "process", "process", "rate"), zip(*columns, strict=True), strict=True)
    return [f"{keyword} {' '.join(map(str, words))}" for keyword, words in lines]


def counting_card(bins, processes, rows):
    size = bins * processes
    lines = [f"n{row} lnN {'- ' * row}1.1 {'- ' * (size - row - 1)}" for row in range(rows)]
    lines += [f"k{b} rateParam b{b} p1 1" for b in range(bins)]
    return "\n".join(card_top(bins, processes, 4.5) + lines)


def binned_card(bins, processes, rows):
    """The channels name the same histograms, which are read anew for each."""
    lines = [f"s{row} shape {'1 ' * bins * processes}" for row in range(rows)]
    shapes = "shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC"
    return "\n".join([shapes, *card_top(bins, processes, -1), *lines, "* autoMCStats 10"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for title, path, read in cases(Path(temporary)):
            start = time.process_time()
            read(path)
            print(f"{title:42}{time.process_time() - start:6.2f} s")
