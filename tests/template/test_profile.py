"""Fits, the profile loss and asymptotic CLs."""

import math
import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats

import refprior as rp
from refprior.engines.profile.asimov import template_loss
from refprior.engines.profile.cls import AsymptoticCLs
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Likelihood
from refprior.errors import ComputationError, InputError
from refprior.io.histfactory.reader import read_histfactory
from refprior.models.combination import as_spec
from refprior.models.priors import Choice, Free, Normal, Uniform
from refprior.models.template.spec import Channel, Ensemble, LogNormal, Sample, Scale, Shift, Spec


def one_bin(*backgrounds, signal=(), **priors):
    return rp.TemplateModel(
        Spec([Channel("c", [Sample("s", [1.0], signal, signal=True), *backgrounds])], priors)
    )


def gamma_divergence(strength, proxy, signal_shape, background, background_shape):
    """At the minimum both factors follow from one Lagrange multiplier."""
    count = strength + background

    def factors(w):
        return signal_shape / (signal_shape + w * proxy), background_shape / (
            background_shape + w * background
        )

    least = -1 / max(proxy / signal_shape, background / background_shape)
    w = optimize.brentq(
        lambda w: (1 - w) * np.dot(factors(w), (proxy, background)) - count,
        least * (1 - 1e-12),
        1,
        xtol=1e-18,
    )
    x, y = factors(w)
    terms = special.kl_div([count, 1, 1], [x * proxy + y * background, x, y])
    return terms @ [1, signal_shape, background_shape]


@pytest.mark.parametrize(
    ("observed", "background", "sd"), [(10, 1.0, 0.2), (3, 1.0, 0.7), (1791624, 1783000.0, 26000.0)]
)
def test_loss_of_a_counting_model(observed, background, sd):
    model = rp.TemplateModel(as_spec(rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(background, sd))))
    loss = template_loss(model, np.array([observed], float))
    strengths = (abs(observed - background) + sd) * np.array([0, 0.05, 0.6, 1.1, 3, 50])
    forward, reverse = loss.divergences(strengths, strengths[:5])
    exact = np.array(
        [
            [gamma_divergence(a, t, 25, background, (background / sd) ** 2) for t in strengths]
            for a in strengths
        ]
    )
    assert loss.accuracy < 0.003
    for found, expected in ((forward, exact[:, :5]), (reverse, exact.T[:, :5])):
        np.testing.assert_allclose(found[:5], expected[:5], rtol=0.003, atol=6e-4)
        np.testing.assert_allclose(found[5:], expected[5:], rtol=0.02)


def test_loss_without_background_is_infinite_in_one_direction():
    forward, reverse = template_loss(one_bin(), np.array([3.0])).divergences(
        np.array([0, 0.5, 4.0]), np.array([0, 2.0])
    )
    assert forward[:, 0].tolist() == [0, math.inf, math.inf]
    np.testing.assert_allclose(reverse[:, 0], [0, 0.5, 4.0], rtol=0.003)
    np.testing.assert_allclose(forward[:, 1], special.kl_div([0, 0.5, 4.0], 2.0), rtol=0.003)


def test_loss_does_not_depend_on_earlier_requests(workspace):
    model, counts = read_histfactory(workspace)
    first, second = (template_loss(model.freeze("fakes", "jes"), counts) for _ in range(2))
    first.divergences(np.array([1e4]), np.array([0.0]))
    strengths = np.array([0, 0.3, 2.0, 40.0])
    np.testing.assert_allclose(
        *(loss.divergences(strengths, strengths) for loss in (first, second)), rtol=1e-12
    )


def test_loss_with_a_free_normalisation_is_the_on_off_formula(one_channel):
    model, counts = read_histfactory(one_channel([9, 17], [1.0, 0.0], ([1.0, 4.0], ("k", "normfactor"))))
    on, off = 6.0 + 17 / 4, 17.0
    exact = special.kl_div([on, off], (on + off) * np.array([0.2, 0.8])).sum()
    loss = template_loss(model, counts)
    assert loss.divergences(np.array([6.0]), np.zeros(1))[0][0, 0] == pytest.approx(exact, rel=0.003)


def test_loss_with_a_uniform_nuisance():
    model = one_bin(Sample("b", [10.0], [LogNormal("t", 1.3, 1 / 1.3)]), t=Uniform(-1.0, 1.0))
    loss, strengths = template_loss(model, np.array([12.0])), np.array([1.0, 2.5, 6.0, 20.0])
    exact = special.kl_div(10 + strengths, np.minimum(10 + strengths, 13))
    np.testing.assert_allclose(
        loss.divergences(strengths, np.zeros(1))[0][:, 0], exact, rtol=0.005, atol=0.002
    )


def test_a_kink_in_the_larger_direction_does_not_spoil_the_loss():
    # The signal's free factor mimics any larger strength, but smaller ones only until it meets its bound.
    model = one_bin(signal=[Scale("k")], k=Free(1.0, 0.0, 10.0))
    loss, strengths = template_loss(model, np.array([2000.0])), np.array([0.0, 300.0, 2e3, 3e4, 1e5])
    assert loss.accuracy < 0.004
    assert np.minimum(*loss.divergences(strengths, strengths)).max() < 1e-3


def test_loss_finds_the_lower_of_two_minima(public_data):
    folder = public_data / "pyhf" / "atlas_3L_eRJR"
    model, counts = read_histfactory(folder / "BkgOnly.json", folder / "patchset.json", "ERJR_100p0_20p0")
    centres = np.where(
        np.isnan(model.prior_sds), Likelihood(model, counts).best_fit().nuisances, model.central_nuisances()
    )
    asimov, rng = Likelihood(model, model.expected_counts(2.0, centres), centres), np.random.default_rng(0)
    sds = np.nan_to_num(model.prior_sds)
    lowest = min(asimov.fit(0.0, centres + sds * rng.standard_normal(len(sds))).value for _ in range(100))
    assert asimov.fit(0.0).value > 1.3 * lowest
    found = template_loss(model, counts).divergences(np.array([2.0]), np.zeros(1))[0][0, 0]
    assert found == pytest.approx(lowest, rel=0.003)


def test_fit_ends_on_a_corner():
    model = one_bin(Sample("b", [1.0], [Shift("x", [2.0])]), x=Normal())
    fit = Likelihood(model, np.zeros(1)).fit(3.0)
    assert (fit.value, fit.nuisances[0]) == pytest.approx((3.125, -0.5), abs=1e-5)


def test_fit_ends_on_a_bound():
    model = one_bin(Sample("b", [1.0], [Scale("k")]), k=Free(1.0, 0.0, 5.0))
    likelihood = Likelihood(model, np.array([9.0]))
    assert likelihood.fit(1.0).value == pytest.approx(special.kl_div(9, 6))
    assert likelihood.fit(20.0).value == pytest.approx(special.kl_div(9, 20))


def test_ensemble_is_fitted_as_a_normal_of_its_moments():
    rng = np.random.default_rng(0)
    signals, backgrounds = rng.uniform(5, 6, (2, 50, 2))
    backgrounds += 3 * signals
    samples = [
        Sample(n, y[0], [Ensemble("i", y)], signal=n == "s") for n, y in (("s", signals), ("b", backgrounds))
    ]
    model = fittable(rp.TemplateModel(Spec([Channel("c", samples)], {"i": Choice(50)})))
    mean = np.ravel(model.yields(np.zeros(4)))
    slopes = np.array([np.ravel(model.yields(unit)) - mean for unit in np.eye(4)])
    np.testing.assert_allclose(mean, np.hstack([signals, backgrounds]).mean(axis=0))
    np.testing.assert_allclose(slopes.T @ slopes, np.cov(np.hstack([signals, backgrounds]).T, ddof=0))


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ("1300_205_60", [0.244436, 0.090225, 0.193784, 0.384323, 0.655776, 0.891042]),
        ("1400_950_60", [0.021373, 0.002645, 0.013976, 0.064971, 0.236440, 0.574479]),
        ("1500_850_60", [0.045367, 0.005984, 0.026102, 0.100936, 0.310192, 0.655362]),
    ],
)
def test_cls_of_the_sbottom_search(public_data, patch, expected):
    """The values are those of pyhf's regression tests."""
    folder = public_data / "pyhf" / "atlas_sbottom_regionA"
    found = AsymptoticCLs(
        *read_histfactory(folder / "BkgOnly.json", folder / f"patch.sbottom_{patch}.json")
    ).at(1.0)
    np.testing.assert_allclose([found.observed, *found.expected], expected, rtol=1e-3)


@pytest.mark.parametrize("counts", [[27, 13], [15, 2], [40, 30]])
def test_cls_equals_pyhf(workspace, counts):
    pyhf = pytest.importorskip("pyhf")
    workspace["observations"][1]["data"] = counts
    # With all its free factors this model has several minima, and pyhf stops in the nearest.
    workspace["measurements"][0]["config"]["parameters"].append({"name": "fakes", "fixed": True})
    ours = AsymptoticCLs(*read_histfactory(workspace))
    limits = ours.limits()
    with warnings.catch_warnings(action="ignore"):
        theirs = pyhf.Workspace(workspace)
        pdf = theirs.model(clip_sample_data=0.0)
        observed, expected = pyhf.infer.hypotest(
            limits.observed, theirs.data(pdf), pdf, return_expected_set=True
        )
    assert observed == pytest.approx(0.05, rel=1e-3)
    np.testing.assert_allclose(ours.at(limits.observed).expected, expected, rtol=2e-3)
    np.testing.assert_allclose(
        [ours.at(limit).expected[k] for k, limit in enumerate(limits.expected)], 0.05, rtol=1e-4
    )


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_median_cls_limit_of_a_known_background(unit):
    limits = AsymptoticCLs(rp.CountingModel(unit, 20.0), 20).limits(0.9)
    exact = (
        optimize.brentq(lambda s: 2 * special.kl_div(20, 20 + s) - stats.norm.isf(0.05) ** 2, 0, 50) / unit
    )
    assert limits.expected[2] == pytest.approx(exact, abs=2 * limits.expected[2].error)
    assert limits.observed == pytest.approx(exact, abs=2 * limits.observed.error)
    assert limits.observed.error < 1e-5 * exact
    assert "expected median" in repr(limits)


def test_cls_follows_the_lowest_minimum(workspace):
    workspace["observations"][1]["data"] = [40, 30]
    found = AsymptoticCLs(*read_histfactory(workspace))
    values = [found.at(limit).expected[k] for k, limit in enumerate(found.expected_limits())]
    np.testing.assert_allclose(values, 0.05, rtol=1e-4)


def test_cls_refusals():
    with pytest.raises(InputError, match="no background"):
        AsymptoticCLs(rp.CountingModel(1.0, 0.0), 3)
    with pytest.raises(ComputationError, match="can absorb any signal"):
        AsymptoticCLs(one_bin(Sample("b", [3.0]), signal=[Scale("k")], k=Free()), [3]).limits()
