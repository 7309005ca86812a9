"""A factor has the range that its file states and no other, and keeps its sign."""

import numpy as np
import pytest
from scipy import stats

import refprior as rp

STRENGTHS = np.linspace(0, 15, 1501)[:, None]


def card(observed, backgrounds, lines):
    """One bin with ten signal events, and backgrounds b0, b1 and so on."""
    columns = range(len(backgrounds))
    return (
        f"bin a\nobservation {observed}\nbin a{' a' * len(backgrounds)}\n"
        f"process s {' '.join(f'b{k}' for k in columns)}\nprocess 0 {' '.join(str(k + 1) for k in columns)}\n"
        f"rate 10 {' '.join(map(str, backgrounds))}\n{lines}\n"
    )


def poisson(count, means):
    return stats.poisson.pmf(count, np.maximum(means, 0))


def assert_limit(measurement, density):
    """The flat prior's limit equals that of a density by [strength, nuisance]."""
    marginal = density.sum(axis=1)
    cumulative = np.cumsum(marginal) - (marginal + marginal[0]) / 2
    right = np.interp(0.95 * cumulative[-1], cumulative, STRENGTHS[:, 0])
    limit = rp.posterior(*measurement, prior="flat").upper_limit()
    assert limit == pytest.approx(right, abs=4 * limit.error + 1e-4 * right)


def abcd(counts, settings=()):
    def region(name, *factors):
        modifiers = [{"name": factor, "type": "shapefactor", "data": None} for factor in factors]
        return {"name": name, "samples": [{"name": "multijet", "data": [1.0], "modifiers": modifiers}]}

    channels = [region("A", "nB", "tf"), region("B", "nB"), region("C", "nD", "tf"), region("D", "nD")]
    strength = {"name": "mu", "type": "normfactor", "data": None}
    channels[0]["samples"].append({"name": "signal", "data": [100.0], "modifiers": [strength]})
    return rp.load(
        {
            "channels": channels[: len(counts)],
            "observations": [{"name": name, "data": [n]} for name, n in zip("ABCD", counts, strict=False)],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": list(settings)}}],
        }
    )


def test_a_transfer_factor_of_25_is_no_discovery():
    found = rp.search(*abcd([1000, 40, 2500, 100]))
    assert not found.discovery and not found.significance.binding_bounds
    assert found.upper_limit == pytest.approx(3.189, abs=4 * found.upper_limit.error + 0.005)


def test_a_negative_factor_subtracts_its_sample(write):
    text = card(20, [30, 18], "minus rateParam a b1 -1\nnuisance edit freeze minus")
    assert_limit(rp.load(write("card.txt", text)), poisson(20, 10 * STRENGTHS + 12))


@pytest.mark.parametrize("form", ["card", "workspace"])
def test_a_spurious_signal_has_both_signs(write, one_channel, form):
    morph = "ss", "histosys", {"hi_data": [20.0], "lo_data": [-20.0]}
    source = {
        "card": write("card.txt", card(100, [100, 20], "ss rateParam a b1 0 [-5,5]\nss param 0 1")),
        "workspace": one_channel([100], [10.0], ([100.0],), ([0.0], morph)),
    }[form]
    t = np.linspace(-5, 5, 401)
    assert_limit(rp.load(source), poisson(100, 10 * STRENGTHS + 100 + 20 * t) * stats.norm.pdf(t))


def test_a_signed_normfactor_is_flat_on_its_range(one_channel):
    document = one_channel([90, 800], [10.0, 0], ([100.0, 1000.0],), ([20.0, 200.0], ("k", "normfactor")))
    document["measurements"][0]["config"]["parameters"] = [{"name": "k", "inits": [0], "bounds": [[-3, 3]]}]
    k = np.linspace(-3, 3, 601)
    density = poisson(90, 10 * STRENGTHS + 100 + 20 * k) * poisson(800, 1000 + 200 * k)
    assert_limit(rp.load(document), density)


@pytest.mark.parametrize("prior", ["method1", "flat"])
@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("k rateParam a s 1", "no count of a background bounds 'k'"),
        ("k rateParam a b0 1\nq rateParam a b0 1", "don't bound 'k', 'q' separately"),
        ("k rateParam a b0 1\nq rateParam a b0 1\nf rateParam a b1 sqrt(@0*@1) k,q", "'k', 'q' separately"),
        ("k rateParam a b0 1\nq rateParam a b1 -0.1", "don't bound 'k', 'q' separately"),
        ("k rateParam a b0 1\nq rateParam a b1 1\nf rateParam a b1 -0.1*@0 c\nc param 1 0.1", "'k', 'q'"),
        ("k rateParam a b1 1 [-inf,inf]", "can't tell the signal from a change of 'k'"),
        ("k extArg 1 [0,inf]\nf rateParam a b0 @0/(1+@0) k", "bounds 'k'"),
    ],
)
def test_an_improper_posterior_is_refused_by_name(write, lines, cause, prior):
    with pytest.raises(rp.ImproperPosteriorError, match=f"{cause}.*state a range.*--freeze k"):
        rp.posterior(*rp.load(write("card.txt", card(50, [30, 20], lines))), prior=prior)


@pytest.mark.parametrize(
    ("lines", "prior"),
    [
        ("k rateParam a s 1 [0.5,2]", "method1"),
        ("k rateParam a b0 1\nq rateParam a b0 1 [0.5,2]", "method1"),
        ("k rateParam a b0 1\nq rateParam a b1 1", "flat"),
        ("k rateParam a b1 1 [-inf,inf]", stats.uniform(0, 3)),
    ],
)
def test_the_same_is_proper_with_a_range_or_a_prior(write, lines, prior):
    post = rp.posterior(*rp.load(write("card.txt", card(50, [30, 20], lines))), prior=prior, tolerance=0.03)
    assert 1 < post.upper_limit() < 10


def test_an_empty_sideband_leaves_a_transfer_factor_unbounded():
    # With nB·tf held, the density in ln tf falls as tf to minus the sideband's count.
    with pytest.raises(rp.ImproperPosteriorError, match=r"'nB\[0\]', 'tf\[0\]' separately"):
        rp.posterior(*abcd([30, 0]))
    for counts in [30, 4], [30, 0, 20, 5]:
        assert rp.posterior(*abcd(counts), tolerance=0.03).upper_limit() < 0.5


def test_no_discovery_rests_on_a_stated_bound():
    found = rp.search(*abcd([1000, 40, 2500, 100], [{"name": "tf", "bounds": [[0, 10]]}]), rule="intrinsic")
    assert found.significance.z_brc > 5 and not found.discovery
    assert found.significance.binding_bounds == ("tf[0] at 10",) and "tf[0] at 10" in found.verdict


@pytest.mark.parametrize(
    ("observed", "lines", "bounds"),
    [
        (90, "k rateParam a b0 1 [0,2]", ["k at 2"]),
        (25, "k rateParam a b0 1 [0.9,2]", ["k at 0.9"]),
        (90, "k rateParam a b0 1\nk param 1 0.3 [0.8,1.2]", ["k at 1.2"]),
        (90, "k lnU - 1.5 -", ["k at 1"]),
        (90, "k extArg 1 [0,3]\nf rateParam a b0 exp(-@0) k", ["k at 0"]),
        (90, "k rateParam a b0 1 [0,5]", []),
        (90, "k rateParam a b0 1 [0,1.1]\nq rateParam a b1 1", []),
        (8, "k rateParam a b0 1 [0,5]", []),
        (8, "k rateParam a b0 1 [1e-6,5]", []),
        (400, "k lnN - 1.1 1.1", []),
    ],
)
def test_a_bound_binds_if_the_background_would_fit_better_beyond_it(write, observed, lines, bounds):
    post = rp.posterior(*rp.load(write("card.txt", card(observed, [30, 20], lines))), tolerance=0.03)
    assert list(post.marginal.binding_bounds()) == bounds


def test_a_bound_is_named_under_a_saved_prior_and_beside_events(write):
    binned = rp.load(write("card.txt", card(90, [30, 20], "k rateParam a b0 1 [0,2]")))
    rp.save_prior(rp.prior(rp.CountingModel(10, 50)), "prior.json")
    saved = rp.load_prior("prior.json")
    assert list(rp.posterior(*binned, prior=saved, tolerance=0.03).marginal.binding_bounds()) == ["k at 2"]
    events = rp.UnbinnedModel(
        signal=2.0,
        background=3.0,
        window=(0, 10),
        signal_shape=stats.norm(5, 1),
        background_shape=stats.uniform(0, 10),
    )
    both = rp.combine(binned, (events, [1.0, 5.2, 7.0]))
    assert list(rp.posterior(*both, tolerance=0.03).marginal.binding_bounds()) == ["k at 2"]


@pytest.mark.parametrize(
    ("nominal", "shift", "noted"),
    [(1e-9, 20, True), (5, -20, True), (0, 20, False), (1e-9, 1, False), (25, 20, False), (-5, 20, False)],
)
def test_a_floor_that_cuts_a_variation_is_noted(one_channel, nominal, shift, noted):
    morph = "ss", "histosys", {"hi_data": [nominal + shift], "lo_data": [nominal - shift]}
    model, _ = rp.load(one_channel([100], [10.0], ([100.0],), ([nominal], morph)))
    assert any("'ss in sample b1'" in note and "two-sided" in note for note in model.notes) == noted
