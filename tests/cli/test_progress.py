"""One bar for a whole job."""

import re

import numpy as np

import refprior as rp
from refprior.cli import output


def test_the_toys_of_every_strength_share_one_rising_fraction():
    seen = []
    model = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([40, 20], [4, 2]))
    rp.coverage(model, [1, 2, 3], "hpd", toys=20, workers=1, progress=lambda _, done: seen.append(done))
    assert (np.diff(seen) >= 0).all() and seen[0] < 0.2 and 0.9 < seen[-1] <= 1
    assert 0.25 < np.median(seen) < 0.75


def test_the_bar_shows_the_time_left_and_never_falls(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(output.time, "monotonic", lambda: clock[0])
    progress = output.Progress()
    for clock[0], fraction in ((0, 0.0), (60, 0.25), (200, 0.8), (220, 0.0), (240, 0.5)):
        progress("Signal points", fraction)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Signal points [#####---------------] 25%, about 3 min left"
    assert [re.search(r"(\d+)%", line)[1] for line in lines] == ["25", "80", "80", "90"]
    assert lines[1].endswith("about 50 s left") and lines[3].endswith("about 20 s left")
