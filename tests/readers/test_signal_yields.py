"""A table of signal yields in place of a patch."""

import json
from pathlib import Path

import numpy as np
import pytest

import refprior as rp
from refprior.io.signal_tables import read_signals
from refprior.io.signal_yields import with_signal_yields

WORKSPACE = Path(__file__).parents[2] / "examples" / "grid" / "BkgOnly.json"
YIELDS, ERRORS = [0.5, 1.0, 2.0, 4.0], [0.05, 0.1, 0.2, 0.4]


@pytest.fixture(scope="module")
def background():
    return rp.load(WORKSPACE)[0]


def signal_of(model):
    yields = model.yields(model.central_nuisances())[0]
    sds = dict(zip(model.nuisance_names, model.prior_sds, strict=True))
    return yields.tolist(), [y * sds.get(f"signal[{model.bin_name(i)}]", 0) for i, y in enumerate(yields)]


def rows(header, line):
    return "\n".join([header, *(line.format(i=i, n=i + 1, s=s, e=s / 10) for i, s in enumerate(YIELDS))])


@pytest.mark.filterwarnings("ignore:jsonschema.RefResolver:DeprecationWarning")
def test_the_likelihood_is_pyhfs_for_the_equivalent_patch():
    import jsonpatch
    import pyhf

    document = json.loads(WORKSPACE.read_text())
    document["channels"][1]["samples"][1]["modifiers"][0] = lumi = {
        "name": "lumi",
        "type": "lumi",
        "data": None,
    }
    for channel in document["channels"]:
        for sample in channel["samples"]:
            sample["modifiers"] = [lumi if m["name"] == "luminosity" else m for m in sample["modifiers"]]
    settings = document["measurements"][0]["config"]["parameters"]
    settings.append(
        {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}
    )
    background, counts = rp.load(document)
    model = with_signal_yields(background, {"SR": {"yield": YIELDS, "error": ERRORS}})

    # A gamma prior of mean 1 and width 10% is a Poisson constraint of 99 events, where 100 are expected.
    settings.append({"name": "own", "auxdata": [99.0] * 4, "factors": [100.0] * 4})
    modifiers = [{"name": "mu_signal", "type": "normfactor", "data": None}, lumi]
    modifiers.append({"name": "own", "type": "shapesys", "data": ERRORS})
    sample = {"name": "signal", "data": YIELDS, "modifiers": modifiers}
    patch = [{"op": "add", "path": "/channels/1/samples/0", "value": sample}]
    workspace = pyhf.Workspace(jsonpatch.apply_patch(document, patch))
    theirs, rng, differences = workspace.model(), np.random.default_rng(1), []
    names = [n.replace("own[", "signal[SR bin ") for n in theirs.config.par_names]
    names = [f"{n[:-2]}{int(n[-2]) + 1}]" if n.startswith("signal[") else n for n in names]
    for _ in range(4):
        point = np.add(theirs.config.suggested_init(), rng.uniform(-0.1, 0.1, len(names)))
        values = dict(zip(names, point, strict=True))
        nuisances = np.array([values[name] for name in model.nuisance_names])
        ours = model.log_likelihood(counts, values["mu_signal"], nuisances) + model.log_constraints(nuisances)
        differences.append(ours - theirs.logpdf(point, workspace.data(theirs))[0])
    assert np.ptp(differences) < 1e-9


@pytest.mark.parametrize(
    "text",
    [
        rows("channel,bin,yield,error", "SR,{n},{s},{e}"),
        rows("Our signal\n\nRegion;Bin;Signal;Signal error", "SR;{i};{s};10%").replace(".", ","),
        rows("channel,events", "SR,{s} ± {e}"),
        rows("channel,low,high,yield,yield_err", "SR,{i},{n},{s},{e}"),
        rows("bin,signal,error [%],n_mc", "SR bin {n},{s},10,{n}00"),
        rows("region,observed,background,background_error,signal,signal_error", "SR,3,2,1,{s},{e}"),
        "channel,bin,yield,error\nSR,4,4,0.4\nSR,2,1,0.1\nCR,1,0,0\nSR,3,2,0.2\nSR,1,0.5,0.05",
    ],
)
def test_ways_to_write_a_table(background, write, text):
    found = signal_of(with_signal_yields(background, write("signal.csv", text)))
    assert np.array(found) == pytest.approx(np.array([[0, *YIELDS], [0, *ERRORS]]))


@pytest.mark.parametrize(
    "given",
    [
        {"SR": [f"{s}+-10%" for s in YIELDS]},
        {"SR": rp.Gamma(YIELDS, ERRORS)},
        {"channel": ["SR"] * 4, "yield": np.array(YIELDS), "error": ERRORS},
        [{"channel": "SR", "yield": s, "error": e} for s, e in zip(YIELDS, ERRORS, strict=True)],
    ],
)
def test_ways_to_write_a_dictionary(background, given):
    found = signal_of(with_signal_yields(background, given))
    assert np.array(found) == pytest.approx(np.array([[0, *YIELDS], [0, *ERRORS]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("channel,yield\nSRR,1", "line 2: the model has no channel 'SRR'; choose from 'CR', 'SR'"),
        ("channel,yield\nSR,1", "SR has 4 bins but 1 yield;"),
        ("channel,bin,yield\nSR,2,1", "could be numbered from 0 or from 1"),
        ("channel,bin,yield\nSR,0,1\nSR,4,1", "line 3: SR has no bin 4; its bins are 0 to 3"),
        ("channel,bin,yield\nSR,4,1\nSR,4,2", "line 3: SR bin 4 already has a yield"),
        ("channel,bin,yield\nSR,1.5,1", "the bin is '1.5'"),
        ("channel,yield\nCR,-1", "line 2, column yield: -1 is negative"),
        ("channel,yield\nCR,0", "0 in every bin"),
        ("channel,yield\n,1", "the channel is missing"),
        ("where,yield\nCR,1", "no column is named channel"),
        ("channel,efficiency\nCR,1", "no column is named signal or yield"),
        ("channel,yield,events\nCR,1,2", "all look like the yield"),
        ("channel,background,yield,error\nCR,5,1,2", "'error' may be meant as"),
        ("channel,signal_1,signal_2\nCR,1,2", "holds 2 signals"),
        ("channel,mass,yield\nSR,1,1\nSR,2,1\nSR,3,1\nSR,4,1", "holds 4 signals"),
        ("mass,channel,bin,yield\n1,SR,4,1\n1,CR,1,1\n2,SR,4,1", "line 3: not every mass has a row for 'CR'"),
    ],
)
def test_refusals(background, write, text, message):
    with pytest.raises(rp.InputError, match=message):
        with_signal_yields(background, write("signal.csv", text))


def test_each_channel_of_a_card_keeps_its_own_luminosity_and_the_old_signal_goes(write):
    card = """imax 3
jmax 2
kmax *
bin a b c
observation 6 5 4
bin     a   a   b   c
process sig top top fakes
process 0   1   1   2
rate    1   5   4   3
lumi_2016 lnN 1.1 1.1 - -
lumi_2017 lnN - - 1.2 -
theory lnN 1.5 - - -
"""
    model = with_signal_yields(rp.load(write("card.txt", card))[0], {"a": 2, "b": 3, "c": 4})
    assert model.nuisance_names == ("lumi_2016", "lumi_2017")
    assert model.yields([1, 1])[0] == pytest.approx([2.2, 3.6, 4])
    assert "own signal is left out: 'sig'" in model.notes[-2] and "but not in 'c'" in model.notes[-1]


def test_yields_are_events_whatever_the_luminositys_unit():
    document = json.loads(WORKSPACE.read_text())
    document["channels"][0]["samples"][1]["modifiers"][0] = {"name": "lumi", "type": "lumi", "data": None}
    del document["channels"][0]["samples"][0]["modifiers"][1]
    document["measurements"][0]["config"]["parameters"] = [{"name": "lumi", "auxdata": [139], "sigmas": [2]}]
    model = with_signal_yields(rp.load(document)[0], {"CR": 3})
    assert signal_of(model)[0][0] == pytest.approx(3)


def test_points_by_rows_and_by_columns(write):
    long = "m1,m2,xsec,channel,n_mc,yield\n"
    long += "".join(
        f"{a},{b},{1 / a},{c},{a + b + len(c)},{a + b}\n"
        for a, b in [(3, 1), (3, 2), (4, 1)]
        for c in ("A", "BB")
    )
    found = read_signals(write("long.csv", long))
    assert [(s.name, s.values, s.yields.mean.tolist()) for s in found] == [
        ("m1=3,m2=1", {"m1": 3, "m2": 1}, [4, 4]),
        ("m1=3,m2=2", {"m1": 3, "m2": 2}, [5, 5]),
        ("m1=4,m2=1", {"m1": 4, "m2": 1}, [5, 5]),
    ]
    found = read_signals(write("wide.csv", "channel,m500,m500_error,m600,m600_error\nA,1,0.1,2,0.4"))
    assert [(s.name, s.yields.sd.item()) for s in found] == [("m500", 0.1), ("m600", 0.4)]
    found = read_signals(write("named.csv", "signal,channel,yield\nT2_5_1,A,1\nT2_6_1,A,2"))
    assert [(s.name, s.yields.mean.item()) for s in found] == [("T2_5_1", 1), ("T2_6_1", 2)]
