"""The models equal Combine's: as recorded from Combine itself, and as a plain calculation has them."""

import json
from pathlib import Path

import numpy as np
import pytest
from datacards import examples
from datacards.oracle import PlainCard
from scipy import stats

from refprior.io.datacard import read_datacard, read_datacards
from refprior.models.priors import Fixed, Free, GammaPrior, Normal, Uniform

RECORDED = json.loads(Path(__file__).with_name("combine_counts.json").read_text())


def in_our_terms(model, theirs, strength):
    """Combine's Poisson parameters count events, and its pooled normal is two of ours."""
    values = {name: theirs.get(name, 0.0) for name in model.nuisance_names}
    for name in model.spec.groups.get("autoMCStats", ()):
        if isinstance(prior := model.spec.parameters[name], GammaPrior):
            values[name] /= prior.rate

    def response(name):
        moved = (np.array(model.yields(list({**values, name: t}.values()))) for t in (0.0, 1.0))
        return np.abs(np.subtract(*moved)).max()

    for name in values.keys() - theirs.keys():
        pooled = name.removesuffix("_signal")
        widths = np.array([strength * response(name), response(pooled)])
        values[name], values[pooled] = theirs[pooled] * widths / np.hypot(*widths)
    return list(values.values())


@pytest.mark.parametrize("name", examples.CARDS)
def test_expected_counts_are_those_of_combine(example_folder, name):
    model, _ = read_datacard(example_folder / f"{name}.txt", mass=125)
    assert {n.removesuffix("_signal") for n in model.nuisance_names} | {"r"} == set(RECORDED[name]["names"])
    for point in RECORDED[name]["points"]:
        theirs = dict(zip(RECORDED[name]["names"], point["values"], strict=True))
        ours = model.expected_counts(theirs["r"], in_our_terms(model, theirs, theirs["r"]))
        # Combine keeps histograms in single precision, and some factors to six digits.
        np.testing.assert_allclose(ours, point["expected"], rtol=3e-6, atol=1e-6)


def test_priors_and_ranges(example_folder):
    model, observed = read_datacard(example_folder / "counting.txt")
    priors = model.spec.parameters
    assert observed.tolist() == [7, 21, 4]
    assert priors["lumi"] == priors["theta7"] == Normal(0, 1)
    assert (priors["wide"], priors["box"]) == (Uniform(-1, 1), Uniform(-1, 2))
    assert (priors["side"], priors["empty"]) == (GammaPrior(5, 1), GammaPrior(1, 1))
    assert priors["cut"] == Normal(0, 1, -1 / 0.3, 10)
    assert priors["t"] == Normal(1, 0.2, sd_below=0.1)
    assert (priors["k"], priors["x"], priors["three"]) == (
        Free(2, 0, 10),
        Free(0.5, -1, 1, power=0),
        Fixed(3),
    )
    assert model.spec.groups["theory"] == ["scale", "wide", "t"]
    shapes = read_datacard(example_folder / "shapes.txt", mass=125)[0].spec.parameters
    assert shapes["jes"] == shapes["log"] == shapes["maybe"] == Normal(0, 1)
    assert shapes["flat"] == Uniform(-1, 1)


def test_gmM_is_a_gamma_factor_of_mean_one(read):
    model, _ = read("bin a a\nprocess s b\nprocess 0 1\nrate 1 2\neff gmM 0.3 -")
    logs = [model.log_constraints(np.array([x])) for x in (0.7, 1.5, 2.6)]
    assert np.diff(logs) == pytest.approx(np.diff(stats.gamma(1 / 0.09, scale=0.09).logpdf([0.7, 1.5, 2.6])))


def test_poisson_terms_count_the_effective_events(example_folder):
    model, _ = read_datacard(example_folder / "statistics.txt", mass=125)
    # top holds 1.5 ± 0.75 in this bin, which is four events.
    assert model.spec.parameters["prop_binone_bin3_top"] == GammaPrior(5, 4)
    assert model.clipped_bins.all()
    assert not any(name.startswith("prop_bin") for name in model.freeze("autoMCStats").nuisance_names)


def test_of_two_versions_the_one_that_root_reads_is_used(read, tmp_path):
    import uproot

    with uproot.recreate(tmp_path / "twice.root") as file:
        for name, content in (("s", 1.0), ("b", 5.0), ("b", 9.0)):
            file[name] = np.array([content]), np.array([0.0, 1.0])
    model, _ = read("shapes * * twice.root $PROCESS\nbin a a\nprocess s b\nprocess 0 1\nrate -1 -1")
    assert model.yields([])[1] == pytest.approx([5])
    assert "as ROOT reads it: 'b'." in model.notes[0]


PUBLIC = [
    "benchmarks/asymm/counting-B5p5-Obs6-Syst1040B.txt",
    "benchmarks/gammas/counting-B5p5-Obs6-Syst30S-gmM.txt",
    "benchmarks/hww4ch-1fb-B+1-mH160.txt",
    "benchmarks/htt/125/htt_em_3_8TeV.txt",
    "benchmarks/htt/125/htt_mt_4_8TeV.txt",
    "benchmarks/summer11/hwws.130/comb_hww.txt",
    "tutorials/CAT23001/datacard-2-template-analysis.txt",
    "tutorials/counting/realistic-counting-experiment.txt",
]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_cards_against_the_plain_calculation(public_data, name):
    model, observed = read_datacard(public_data / "combine" / name, mass=125)
    card, rng = PlainCard(public_data / "combine" / name, 125), np.random.default_rng(0)
    priors = card.priors()
    values = {n: np.clip(law.rvs(5, rng), low, high) for n, (law, low, high) in priors.items()}
    points = np.transpose([values[n] for n in model.nuisance_names])
    np.testing.assert_array_equal(observed, card.observed)
    # The plain calculation keeps Combine's floor of 1e-9 of each process in empty bins.
    ours = np.transpose([model.yields(point) for point in points], (1, 0, 2))
    np.testing.assert_allclose(ours, card.yields(values), rtol=1e-7, atol=1e-8 * observed.sum())
    logs = sum(priors[n][0].logpdf(values[n]) for n in model.nuisance_names)
    assert np.ptp(logs - [model.log_constraints(point) for point in points]) < 1e-9


def test_the_htt_cards_share_their_nuisances(public_data):
    paths = sorted((public_data / "combine/benchmarks/htt/125").glob("*.txt"))
    model, observed = read_datacards(paths, mass=125)
    # As Combine counts them; another 87 rows are commented out.
    assert (len(paths), len(model.nuisance_names), observed.size) == (13, 157, 286)
