import numpy as np
import pytest
from scipy import stats
from unbinned.oracles import WINDOW

import refprior as rp

EVENTS = [104.5, 124.1, 125.7, 126.2, 139.0]
MODEL = """
window = [100, 160]
events = {{file = "events.csv", column = "M"}}
signal = {{yield = "1+-10%", shape = "gaussian", mean = "normal:{mass}+-0.5", sigma = {sigma}}}
background = {{yield = "4+-1", shape = "uniform"}}
"""


@pytest.fixture
def computed(monkeypatch):
    """Runs a scan, and gives the number of posteriors that it computed."""
    calls, original = [], rp.Posterior.__init__

    def counted(self, *arguments):
        calls.append(None)
        original(self, *arguments)

    monkeypatch.setattr(rp.Posterior, "__init__", counted)

    def run(*grid, **options):
        calls.clear()
        assert not rp.scan(*grid, workers=1, **options).failures
        return len(calls)

    return run


def test_a_scan_of_a_function_resumes_until_a_shape_or_an_event_changes(computed, tmp_path):
    def build(mass, width=2.0):
        return rp.UnbinnedModel(
            lambda lumi: 2 * lumi,
            rp.Gamma(4, 1),
            WINDOW,
            lambda x: np.exp(-0.5 * ((x - mass) / width) ** 2),
            stats.expon(0, 40),
            nuisances={"lumi": rp.Gamma(1, 0.1)},
        )

    models = {mass: build(mass) for mass in (120, 125)}

    def run(events=EVENTS):
        return computed(
            lambda mass: models[mass], values={"mass": [120, 125]}, observed=events, output=tmp_path
        )

    assert [run(), run()] == [2, 0]
    rp.significance(models[120], EVENTS)
    assert run() == 0
    models[125] = build(125, 2.1)
    assert [run(), run([*EVENTS[:-1], 139.001])] == [1, 2]


def test_a_scan_of_files_resumes_until_a_shape_or_an_event_changes(computed, tmp_path):
    paths = [tmp_path / f"m{mass}.toml" for mass in (120, 125)]

    def run(sigma, events):
        (tmp_path / "events.csv").write_text("\n".join(map(str, ["M", *events])))
        paths[0].write_text(MODEL.format(mass=120, sigma=2))
        paths[1].write_text(MODEL.format(mass=125, sigma=sigma))
        return computed(paths, output=tmp_path / "results")

    assert [run(2, EVENTS), run(2, EVENTS), run(3, EVENTS), run(3, [*EVENTS[:-1], 139.001])] == [2, 0, 1, 2]
