import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import refprior as rp

MASSES, KINDS = [95.0, 104.5, 124.1, 125.7, 126.2, 139.0], ["e", "mu", "e", "mu", "mu", "e"]
MODEL = """
window = [100, 160]
[events]
file = "events.csv"
column = "M"
[signal]
yield = "1+-10%"
shape = "gaussian"
mean = 125
sigma = 2
[background]
yield = "4 ± 1"
shape = "exponential"
slope = -0.025
"""


@pytest.fixture
def load(tmp_path):
    rows = [f"{kind},{mass}" for kind, mass in zip(KINDS, MASSES, strict=True)]
    (tmp_path / "events.csv").write_text("\n".join(["kind,M", *rows]))

    def load(text):
        (tmp_path / "model.toml").write_text(text, encoding="utf-8")
        return rp.load(tmp_path / "model.toml")

    return load


def in_python(background):
    return rp.UnbinnedModel(rp.Gamma(1, 0.1), background, (100, 160), stats.norm(125, 2), stats.expon(0, 40))


def test_a_file_gives_the_python_models_limit_and_says_what_it_left_out(load):
    post = rp.posterior(*load(MODEL))
    assert post.upper_limit() == pytest.approx(
        rp.posterior(in_python(rp.Gamma(4, 1)), MASSES[1:]).upper_limit(), rel=1e-8
    )
    assert "Events read: 6. Inside the window, and so used: 5." in post.notes


def test_events_that_no_selection_takes_are_reported(load):
    model, _ = load(MODEL.replace('column = "M"', 'column = "M"\nwhere.kind = "e"'))
    assert "Left out by where: 3 of events.csv, the first at line 3." in model.notes


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_root_branches(load, tmp_path, make):
    import awkward
    import uproot

    branches = {
        "M": np.array(MASSES),
        "kind": np.array([0, 1, 0, 1, 1, 0]),
        "jets": awkward.Array([[1.0, 2]] * 6),
    }
    with uproot.recreate(tmp_path / "events.root") as file:
        getattr(file, make)("events", branches)
    text = MODEL.replace("events.csv", "events.root")
    assert load(text)[1].tolist() == MASSES[1:]
    assert load(text.replace('column = "M"', 'branch = "M"\nwhere = {kind = 1}'))[1].tolist() == [
        104.5,
        125.7,
        126.2,
    ]
    for change, message in [
        ('"jets"', "several values"),
        ('"m"', "no branch is named 'm'"),
        ('"M"\ntree = "t"', "no tree is named"),
    ]:
        with pytest.raises(rp.InputError, match=message):
            load(text.replace('"M"', change))
    (tmp_path / "events.root").write_bytes(b"root" + bytes(50))
    with pytest.raises(rp.InputError, match="not a readable ROOT file"):
        load(text)


def test_categories_inherit_the_top_level_and_share_nuisances(load):
    model, observed = load(
        MODEL.replace("mean = 125", 'mean = "mass"')
        + """
        [nuisances]
        mass = "normal:125+-0.5"
        [categories.electrons]
        events.where.kind = "e"
        signal.sigma = "gamma:3+-0.3"
        [categories.muons]
        events.where.kind = "mu"
        background.shape = "uniform"
        [categories.taus]
        events.values = []
        """
    )
    assert [events.tolist() for events in observed] == [[124.1, 139.0], [104.5, 125.7, 126.2], []]
    assert model.nuisance_names.count("mass") == 1
    assert "signal_shape.sigma[electrons]" in model.nuisance_names
    assert len(model.nuisance_names) == 8


def test_several_backgrounds_histograms_and_two_axes(load):
    model, observed = load(
        """
        window = [[[0, 1], [2, 3]], [0, 10]]
        events.values = [[0.5, 2], [1.5, 3]]
        [signal]
        yield = 2
        shape = [{shape = "uniform"}, {shape = "histogram", contents = [3, 1], edges = [0, 5, 10]}]
        [backgrounds.flat]
        yield = 4
        shape = [{shape = "uniform"}, {shape = "uniform"}]
        [backgrounds.rising]
        yield = 1
        scale = 3
        shape = [{shape = "uniform"}, {shape = "bernstein", coefficients = [0, 1]}]
        """
    )
    intensity = (2 * 0.15 + 4 * 0.1 + 3 * 0.04) / 2
    assert model.log_likelihood(observed, 1.0, np.empty(0)) == pytest.approx(np.log(intensity) - 9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sigma = 2", "sigmaa = 2", "signal: the key 'sigmaa' is not known; did you mean 'sigma'"),
        ("sigma = 2", "sigma = 2\nSigma = 3", "the keys 'sigma' and 'Sigma' mean the same"),
        ("sigma = 2", "", "signal.sigma: the value is missing"),
        ("sigma = 2", 'sigma = "2+-0.2"', "signal.sigma: .* names no prior"),
        ("mean = 125", 'mean = "mass"', "signal.mean: 'mass' is no nuisance"),
        ('"gaussian"', '"gauss"', "signal.shape: 'gauss' is not known"),
        ('"gaussian"', "3", "signal.shape: 3 is not known"),
        ('"4 ± 1"', '"0.1 ± 1"', 'background.yield: .*estimate = "mode"'),
        ('yield = "4 ± 1"', "", "background.yield: the value is missing"),
        ('column = "M"', 'column = "mass"', "no column is named 'mass'"),
        ('column = "M"', 'column = "kind"', "line 2, column kind"),
        ('column = "M"', 'column = ["M", "M"]', "events: .*shape"),
        ('"events.csv"', '["events.csv", "./events.csv"]', "given twice"),
        ('"events.csv"', '"absent.csv"', "absent.csv"),
        ("[100, 160]", "[100, inf]", "window"),
        ("[100, 160]", "100", "window"),
        ('column = "M"', 'column = "M"\nwhere.kind = "muon"', "matches no event"),
        (
            "[events]",
            '[nuisances]\nmass = "normal:1+-1"\n[events]',
            "nuisances.mass: no shape or yield uses it",
        ),
        ("[events]", "[categories.a]\n[categories.b]\n[events]", "both read the same events"),
    ],
)
def test_faults_are_located(load, old, new, message):
    with pytest.raises(rp.InputError, match=f"model.toml, .*{message}"):
        load(MODEL.replace(old, new))


def test_the_example_runs_from_the_command_line():
    path = Path(__file__).parents[2] / "examples" / "peak.toml"
    run = subprocess.run(
        [sys.executable, "-m", "refprior", "search", path, "--json"], capture_output=True, check=True
    )
    result = json.loads(run.stdout)
    assert result["upper_limit"] == pytest.approx(
        rp.posterior(*rp.load(path)).upper_limit(), abs=4 * result["upper_limit_error"]
    )


@pytest.mark.parametrize(
    "changes",
    [
        {
            "window": "Window",
            "[signal]": "[SIGNAL]",
            "yield": "Yield",
            "sigma": "Sigma",
            "gaussian": "Gaussian",
        },
        {"\nwindow": "\ufeffwindow", "\n": "\r\n"},
        {"1+-10%": "1 ± 1e-1", "-0.025": '"−2.5e-2"'},
        {"\n[events]": '\nEstimate = "Mean"\n[Events]'},
    ],
)
def test_other_spellings_give_the_same_limit(load, changes):
    text = MODEL
    for old, new in changes.items():
        text = text.replace(old, new)
    assert rp.posterior(*load(text)).upper_limit() == rp.posterior(*load(MODEL)).upper_limit()


def test_the_users_own_names_keep_their_case(load):
    text = (
        MODEL.replace("mean = 125", 'mean = "mH"')
        .replace('"gaussian"', '"Breit-Wigner"')
        .replace("sigma", "Width")
    )
    model, _ = load(text.replace("[events]", '[Nuisances]\nmH = "Normal: 125 ± 1"\n[events]'))
    assert "mH" in model.nuisance_names


def test_a_misspelt_default_is_refused_even_if_every_category_has_another_shape(load):
    text = MODEL.replace("sigma = 2", "sigma = 2\nscal = 0.5") + '[categories.a]\nsignal.shape = "uniform"\n'
    with pytest.raises(rp.InputError, match="the key 'scal' is not known"):
        load(text)
    assert len(load(text.replace("scal ", "scale "))[1][0]) == 5


def test_events_in_another_unit_are_not_taken_for_no_events(load):
    with pytest.raises(rp.InputError, match="1000 times larger or smaller"):
        load(MODEL.replace("[100, 160]", "[100e3, 160e3]"))
    assert not len(load(MODEL.replace("[100, 160]", "[110, 120]"))[1])
