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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for title, path, read in cases(Path(temporary)):
            start = time.process_time()
            read(path)
            print(f"{title:32}{time.process_time() - start:6.2f} s")
