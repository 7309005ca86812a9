import json
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import refprior as rp
from refprior.display.report import strict_json
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.inference.fit import fit_summary
from refprior.inference.summaries import Summaries
from refprior.models.priors import Choice, Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import (
    Channel,
    Ensemble,
    Formula,
    LogNormal,
    Morph,
    Sample,
    Scale,
    Shift,
    Spec,
)
from refprior.numerics.normal import z_value


def limit_by_quadrature(density, top):
    strengths = np.linspace(0, top, 4001)
    masses = integrate.cumulative_trapezoid(density(strengths), strengths, initial=0)
    return np.interp(0.95 * masses[-1], masses, strengths)


def uncertain_signal(workspace, error):
    shift = [("shift", "histosys", {"hi_data": [1 + error], "lo_data": [1 - error]})]
    return workspace({"SR": ([5], {"signal": ([1.0], shift), "background": ([4.0], [])})})


@pytest.mark.parametrize("prior", ["method1", "flat"])
def test_published_workspaces(public_data, prior):
    references = [
        ("atlas_sbottom_regionA", "BkgOnly", "patch.sbottom_1300_205_60", 1.8656, 2.0098, 0.001),
        ("atlas_sbottom_regionA", "BkgOnly", "patch.sbottom_1500_850_60", 0.9707, 1.063, 0.0002),
        ("small", "2-bin_1-channel", None, 2.0818, 2.106, 0.0019),
        ("atlas_compressed_2L", "EWKinos_bkgonly_SR2lOnly", "patch_2018-16", 0.9594, 1.0283, 0.0022),
    ]
    for folder, name, patch, method1, flat, error in references:
        path = public_data / "pyhf" / folder
        # This reference gives the prior of a normalisation to factors whose stated range is signed.
        priors = {"mu_*met": Free(1.0, 0.0, 5.0)} if "2L" in folder and prior == "method1" else None
        loaded = rp.load(path / f"{name}.json", patch=patch and path / f"{patch}.json", priors=priors)
        limit = rp.posterior(*loaded, prior, tolerance=0.01).upper_limit()
        assert limit.error < 0.0105 * limit
        assert abs(limit - (flat if prior == "flat" else method1)) < 3.5 * math.hypot(limit.error, error)


def test_the_numbers_depend_on_the_seed_and_not_on_the_threads(twins):
    model = twins(([1.0] * 30, [0.3] * 30), ([4.0] * 30, [1.5] * 30))[1]

    def run(seed, workers):
        done = []
        posterior = rp.posterior(
            model, [6] * 30, tolerance=0.001, seed=seed, workers=workers, progress=lambda _, f: done.append(f)
        )
        assert len(done) > 3 and done == sorted(done) and done[-1] == 1
        limit = posterior.upper_limit()
        tails = posterior.logsf(8.0), posterior.marginal.background_tail().log_p
        assert posterior.upper_limit() == limit
        assert posterior.marginal.diagnostics["r_hat"] < 1.02
        return limit, limit.error, tails

    assert run(1, 1) == run(1, 3) != run(2, 1)


def test_both_of_two_separate_modes_count():
    def sample(name, rate, *modifiers, signal=False):
        return Sample(name, [rate], modifiers, signal)

    # The control region holds the parameter at either sign, and the two give different backgrounds.

    control = sample("b", 1e4, Scale(Formula("*", ("t", "t"))))
    search = [sample("s", 1, signal=True), sample("b", 10, LogNormal("t", 2, 0.5))]
    model = TemplateModel(Spec([Channel("CR", [control]), Channel("SR", search)], {"t": Normal(0.01, 1)}))
    limit = rp.posterior(model, [1e4, 20]).upper_limit()

    def density(strengths):
        means = strengths + np.array([[20.0], [5.0]])
        return stats.norm.pdf([1, -1], 0.01) @ (stats.poisson.pmf(20, means) / np.sqrt(means))

    assert abs(limit - limit_by_quadrature(density, 60)) < 4 * limit.error


def test_a_tiny_sample_with_huge_variations(workspace):
    # The lopsided factor's interpolation dips below zero and switches the sample off. Elsewhere it is huge.
    wild = [(f"t{k}", "normsys", {"hi": 24.0, "lo": 24.0}) for k in range(25)]
    wild.append(("lopsided", "normsys", {"hi": 1.0, "lo": 230.0}))
    samples = {"signal": ([1.0], []), "b": ([5.0], []), "tiny": ([4e-4], wild)}
    limit = rp.posterior(*workspace({"SR": ([6], samples)}), "flat").upper_limit()
    assert abs(limit - limit_by_quadrature(lambda s: stats.poisson.pmf(6, s + 5), 40)) < 4 * limit.error


def test_the_shelf_beyond_a_floor_counts():
    # Once the background is floored at zero the data no longer hold its nuisance.
    model = rp.simplified_likelihood([1.0], [640.0], [[500.0**2]])
    shifts = np.linspace(-7, 7, 2801)
    backgrounds = np.maximum(640 + 500 * shifts[:, None], 1e-9)
    truth = limit_by_quadrature(lambda s: stats.norm.pdf(shifts) @ stats.poisson.pmf(29, s + backgrounds), 90)
    limits = [rp.posterior(model, [29], "flat", seed=seed).upper_limit() for seed in range(6)]
    assert max(abs(limit - truth) / limit.error for limit in limits) < 4


def test_a_mode_that_appears_only_in_the_tail_counts():
    # A one-sided uncertainty lowers the signal at either sign, which only large strengths need.
    signal = Sample("s", [1.0], [Morph("t", [0.79], [0.8])], signal=True)
    samples = [signal, Sample("steady", [0.33], signal=True), Sample("b", [1.5])]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal()}))
    shifts = np.linspace(-12, 12, 2401)
    signals = model.yields(shifts[:, None])[0][:, 0]

    def mass_above(strength):
        return stats.norm.pdf(shifts) @ stats.gamma.sf(strength * signals + 1.5, 0.5)

    for seed in range(6):
        found = rp.posterior(model, [0], seed=seed).logsf(18.0)
        assert abs(found - math.log(mass_above(18.0) / mass_above(0.0))) < 4 * found.error


def test_a_flat_tail_that_levels_out_slowly_is_refused():
    # Signal and background vanish together, so a deficit leaves a level tail that holds a few per mille.
    factor = Scale(Formula("+", (1.0, Formula("*", (0.202, "t")))))
    samples = [Sample("s", [3.4], [factor], signal=True), Sample("b", [60.9], [factor])]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal(low=-1 / 0.202)}))
    with pytest.raises(rp.ImproperPosteriorError, match="signal can vanish"):
        rp.posterior(model, [29], "flat")


def test_an_unreachable_tolerance_raises_an_error(twins):
    with pytest.raises(rp.ComputationError, match="larger tolerance"):
        rp.posterior(twins((1, 0.4), (3, 2))[1], 4, tolerance=1e-7)


def test_a_signal_that_can_vanish(workspace):
    def density(error, root):
        shifts = np.linspace(-5, 5, 2001)[:, None]
        signals = np.maximum(1 + error * shifts, 0)
        return lambda s: (
            stats.norm.pdf(shifts)
            * stats.poisson.pmf(5, s * signals + 4)
            * (signals / np.sqrt(s * signals + 4)) ** root
        ).sum(axis=0)

    remote = rp.posterior(*uncertain_signal(workspace, 0.21), "flat")
    limit = remote.upper_limit()
    assert abs(limit - limit_by_quadrature(density(0.21, 0), 100)) < 4 * limit.error
    assert "formally improper" in " ".join(remote.resolved.notes)

    likely = uncertain_signal(workspace, 0.4)
    with pytest.raises(rp.ImproperPosteriorError, match="signal can vanish"):
        rp.posterior(*likely, "flat")
    limit = rp.posterior(*likely).upper_limit()
    assert abs(limit - limit_by_quadrature(density(0.4, 1), 1500)) < 4 * limit.error
    assert rp.search(*likely).discovery is False


def test_a_negative_sample_keeps_its_error(workspace):
    samples = {
        "signal": ([1.0], []),
        "a": ([500.0], []),
        "b": ([-50.0], [("e", "histosys", {"hi_data": [-40.0], "lo_data": [-60.0]})]),
    }
    limit = rp.posterior(*workspace({"SR": ([450], samples)}), "flat").upper_limit()
    backgrounds = np.linspace(400, 500, 401)[:, None]

    def density(strengths):
        return (stats.norm.pdf(backgrounds, 450, 10) * stats.poisson.pmf(450, strengths + backgrounds)).sum(
            axis=0
        )

    assert abs(limit - limit_by_quadrature(density, 200)) < 4 * limit.error + 1e-3


def test_a_total_below_zero_has_no_density():
    samples = [Sample("s", [1.0], signal=True), Sample("b", [1.0], [Shift("t", [1.0])], floor=False)]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal()}))
    limit = rp.posterior(model, [0], "flat").upper_limit()
    # The integral of exp(-s - b) N(b; 1, 1) over b > -s is proportional to exp(-s) Φ(s).
    assert abs(limit - limit_by_quadrature(lambda s: np.exp(-s) * stats.norm.cdf(s), 30)) < 4 * limit.error


def test_an_ensemble_of_predictions():
    members = np.random.default_rng(2).gamma(6, 1, (40, 1))
    samples = [Sample("s", [1.0], signal=True), Sample("b", [6.0], [Ensemble("member", members)])]
    model = TemplateModel(Spec([Channel("SR", samples)], {"member": Choice(40)}))
    limit = rp.posterior(model, [9], "flat").upper_limit()
    expected = limit_by_quadrature(lambda s: stats.poisson.pmf(9, s + members).sum(axis=0), 50)
    assert abs(limit - expected) < 4 * limit.error


def test_bounds_that_matter_are_named(sideband, workspace):
    assert not any("bound" in note or "constrain" in note for note in rp.posterior(*sideband(9)).notes)
    tight = rp.posterior(*sideband(9, parameters=[{"name": "k", "bounds": [[0, 1.1]]}]))
    assert "leans on a declared bound, which may affect the result: k at 1.1." in " ".join(tight.notes)

    def with_idle(size, parameters):
        idle = ([size], [("idle", "normfactor", None)])
        return workspace({"SR": ([5], {"signal": ([1.0], []), "b": ([4.0], []), "rare": idle})}, parameters)

    loose = rp.posterior(*with_idle(1e-4, [{"name": "idle", "bounds": [[0, 10]]}]))
    assert "don't constrain idle" in " ".join(loose.notes)
    assert "No yield depends on idle" in " ".join(rp.posterior(*with_idle(0.0, [])).notes)


def test_z_pp_of_correlated_bins_equals_direct_integration():
    shared = LogNormal("t", 1.2, 1 / 1.2)
    samples = [Sample("s", [1.0, 1.0], signal=True), Sample("b", [5.0, 5.0], [shared])]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal()}))
    # The bins are alike, so the statistic is their sum.
    for total in (20, 45):
        log_p = rp.posterior(model, [total - 8, 8]).marginal.background_tail().log_p
        shifts = np.linspace(-12, 12, 4001)
        exact = np.trapezoid(stats.norm.pdf(shifts) * stats.poisson.sf(total - 1, 10 * 1.2**shifts), shifts)
        assert abs(log_p - math.log(exact)) < 4 * log_p.error
        assert z_value(log_p).error < 0.05


@pytest.mark.parametrize(
    ("known", "small", "factor", "total"), [(5, 0.01, 5.0, 20), (50, 1, 2.0, 100), (5, 1e-3, 30.0, 14)]
)
def test_z_pp_when_a_small_background_can_make_the_excess(known, small, factor, total):
    samples = [Sample("s", [1.0, 1.0], signal=True), Sample("b", [known / 2] * 2)]
    samples.append(Sample("small", [small / 2] * 2, [LogNormal("t", factor, 1 / factor)]))
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal()}))
    z = z_value(engine_for(model).null_test(np.full(2, total / 2)).tail(Sampling(0.0005)).log_p)
    shifts = np.linspace(-9, 9, 8001)
    tails = stats.poisson.sf(total - 1, known + small * factor**shifts)
    assert z == pytest.approx(stats.norm.isf(np.trapezoid(stats.norm.pdf(shifts) * tails, shifts)), abs=0.05)


def test_draws_for_toys(sideband):
    model, observed = sideband(9)
    engine = engine_for(model.with_control_channels("CR"))
    null = engine.null_nuisances(observed, 2000, np.random.default_rng(1))
    assert stats.kstest(null[:, 0], stats.gamma(26.5, scale=1 / 20).cdf).pvalue > 1e-3
    control, blind = (
        engine.controls().posterior_draws([n, 17], 2000, np.random.default_rng(1)) for n in (9, 90)
    )
    assert stats.kstest(control[:, 0], stats.gamma(17.5, scale=1 / 16).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(control, blind)


def test_a_companion_adds_its_information_under_the_root(twins):
    class SecondBin:
        def log_likelihood(self, strengths):
            return stats.poisson.logpmf(7, 2 * strengths + 3)

        def information(self, strength):
            return np.array([4 / (2 * strength + 3)]), np.ones(1)

    engine = engine_for(twins((1, 0.2), (2, 0.5))[1])
    marginal = engine.marginal(np.array([6.0]), Sampling(0.002), companion=SecondBin())
    both = rp.posterior(twins(([1, 2], [0.2, 0]), ([2, 3], [0.5, 0]))[0], [6, 7])
    assert Summaries(marginal, engine).density.quantile(0.95)[0] == pytest.approx(
        both.upper_limit(), rel=0.008
    )


@pytest.mark.parametrize("sampled", [False, True])
def test_the_fit_equals_direct_integration(twins, sampled):
    summary = fit_summary(rp.posterior(twins((1, 0), (5, 1.5))[sampled], 12))
    strengths, backgrounds = np.meshgrid(np.arange(0.025, 45, 0.05), np.arange(0.025, 20, 0.05))
    totals = strengths + backgrounds
    weights = (
        stats.gamma.pdf(backgrounds, (5 / 1.5) ** 2, scale=1.5**2 / 5)
        * stats.poisson.pmf(12, totals)
        / totals**0.5
    )

    def mean(values):
        return np.average(values, weights=weights)

    sd = math.sqrt(mean((backgrounds - mean(backgrounds)) ** 2))
    covariance = mean((strengths - mean(strengths)) * backgrounds)
    (row,) = summary.yields
    pairs = [
        (summary.pulls[0], (mean(backgrounds) - 5) / 1.5),
        (summary.constraints[0], sd / 1.5),
        (summary.impacts[0], covariance / sd),
        (row.signal, mean(strengths)),
        (row.total, mean(totals)),
        (row.background_sd, sd),
    ]
    for ours, theirs in pairs:
        assert abs(ours - theirs) < 4 * ours.error < 0.5
    width = math.sqrt(mean((strengths - mean(strengths)) ** 2))
    assert summary.correlations[0, 1] == pytest.approx(covariance / sd / width, abs=0.06)
    assert summary.p_value > 0.3
    assert summary.draws["strength"].shape == (4, 1000)


def test_a_poor_fit_is_reported(twins):

    summary = fit_summary(rp.posterior(twins(([1, 1], [0, 0]), ([20, 20], [1, 1]))[1], [70, 3]), draws=400)
    assert summary.p_value < 0.01
    assert "poorly" in summary.report().text()
    assert json.loads(json.dumps(strict_json(summary.as_dict())))["yields"][0]["observed"] == 70


def test_the_loss_finds_the_better_way_to_raise_a_total():
    # The nuisance raises the signal one way and the background the other, so a fit has two minima.
    samples = [
        Sample("s", [13.28], [LogNormal("t", 1.1, 0.933)], signal=True),
        Sample("b", [95.74], [LogNormal("t", 0.863, 1.159)]),
    ]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": Normal()}))
    shifts, asimov = np.linspace(-9, 9, 3601), 18 * 13.28 + 95.74
    least = np.min(shifts**2 / 2 + special.kl_div(asimov, model.expected_counts(9.0, shifts[:, None])[:, 0]))
    marginal = rp.posterior(model, [216], tolerance=0.05).marginal
    found = marginal.divergences(np.array([18.0]), np.array([9.0]), "profile")[0]
    assert found[0, 0] == pytest.approx(least, rel=0.01)
