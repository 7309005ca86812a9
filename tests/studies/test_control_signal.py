"""A signal that also fills the control channels, against plain toys."""

import numpy as np
import pytest
from profile_ratio import binomial_z
from scipy import stats
from studies.study_oracles import within
from studies.test_correlated import EQUIVALENT

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.models.priors import Free, Normal
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec
from refprior.studies.ensembles import Toys
from refprior.studies.excess import expected_excess
from refprior.studies.populations import for_coverage, population_for
from refprior.studies.rare import _Mixture, rare_probability

OBSERVED = [80, 20]


def contaminated(signal=2.0, error=None):
    """A background that is four times larger in the control region, where there is this much signal."""
    own = [] if error is None else [LogNormal("transfer", error, 1 / error)]
    control = [Sample("signal", [signal], signal=True), Sample("background", [80.0], [Scale("k")])]
    search = [Sample("signal", [1.0], signal=True), Sample("background", [20.0], [Scale("k"), *own])]
    parameters = {"k": Free()} | ({"transfer": Normal()} if own else {})
    model = rp.TemplateModel(Spec([Channel("control", control), Channel("search", search)], parameters))
    return model.with_control_channels("control")


@pytest.mark.parametrize(("signal", "variance"), [(2.0, 20), (-2.0, 80 * 0.25 * 0.75)])
def test_the_signal_s_events_are_added_to_the_observed_control_counts(signal, variance):
    population, rng = population_for(engine_for(contaminated(signal)), OBSERVED), np.random.default_rng(0)
    many = population.counts(10.0, 4000, rng)
    single = np.array([population.simulate(10.0, np.ones(1), rng) for _ in range(4000)])
    for counts in (many[:, 0], single[:, 0]):
        assert counts.mean() == pytest.approx(80 + 10 * signal, abs=0.5)
    assert single[:, 0].var() == pytest.approx(variance, rel=0.1)
    assert (population.counts(0.0, 100, rng)[:, 0] == 80).all()


def test_the_expected_significance_allows_for_the_signal_in_the_control_region():
    """The median experiment has 80 + 60 control events and 20 + 30 in the search."""
    exact = binomial_z(50, 140, 0.2)
    found = expected_excess(contaminated(), OBSERVED, strength=30)
    assert within(found, exact) and found.error < 0.15
    assert within(rp.expected_significance(contaminated(), 30, OBSERVED, toys=20).z_pp[2], exact)


def test_coverage_is_that_of_plain_toys():
    model, rng = contaminated(signal=1.0), np.random.default_rng(0)
    means = np.outer(rng.gamma(80.5, size=300), [1, 0.25]) + 60
    plain = np.mean([rp.posterior(model, n, tolerance=0.04).upper_limit() > 60 for n in rng.poisson(means)])
    found = rp.coverage(model, [60], observed=OBSERVED, toys=120).coverage[0]
    assert abs(found - plain) < 3 * np.hypot(found.error, 0.013) and found > 0.9


def test_coverage_takes_only_free_parameters_from_contaminated_controls():
    population = for_coverage(population_for(engine_for(contaminated(error=1.3)), [160, 0]), 0)
    rng = np.random.default_rng(0)
    k, transfer = population.nuisances(0.0, 4000, rng).T
    assert (k.mean(), transfer.mean(), transfer.std()) == pytest.approx((160.5 / 80, 0, 1), abs=0.05)
    assert population.counts(0.0, 4000, rng)[:, 0].var() == pytest.approx(2 * 160.5, rel=0.1)


def test_rare_outcomes_without_a_signal_hold_the_control_counts():
    engine = engine_for(contaminated())
    toys = Toys(engine, population_for(engine, OBSERVED), 200, Sampling(workers=1))
    fitted = rp.posterior(engine.model, [80, 38]).median()
    log_p, weights = rare_probability(toys, lambda toy: toy.observed[1] >= 38, [fitted], lambda x: x.error)
    assert within(log_p, stats.nbinom(80.5, 0.8).logsf(37)) and weights.effective_toys > 15


def test_weights_at_the_true_nuisances_leave_out_the_held_counts(monkeypatch):
    monkeypatch.setattr("refprior.studies.rare._tilted_signal", lambda *_: None)
    engine = engine_for(contaminated())
    mixture = _Mixture(Toys(engine, population_for(engine, OBSERVED), 20, Sampling(workers=1)), [30.0])
    strength, index = mixture.plan(1)
    (control, search), (k,) = mixture.simulate(strength, index)
    exact = stats.poisson.logpmf(search, 20 * k + strength) - stats.poisson.logpmf(search, 20 * k)
    assert control == 80 and mixture.conditional_ratios(strength, index)[1] == pytest.approx(exact)


def test_repetitions_keep_clean_control_counts():
    found = rp.replicate(contaminated(signal=0.0), 15, [2], observed=OBSERVED, toys=20)
    exact = rp.replicate(EQUIVALENT, 15, [2], toys=100)
    assert abs(found.high[0] - exact.high[0]) < 3.5 * np.hypot(found.high[0].error, exact.high[0].error)


def test_coverage_of_a_published_signal_that_fills_its_control_region(public_data):
    folder = public_data / "pyhf" / "atlas_sbottom_regionA"
    patch = folder / "patch.sbottom_1300_205_60.json"
    model, observed = rp.load(folder / "BkgOnly.json", patch=patch, control_channels=["CR*"])
    assert within(rp.coverage(model, [20], observed=observed, toys=120).coverage[0], 0.953)
