"""A flat prior that the data far outweigh is a fit range, and toys must not be drawn from it."""

import math

import numpy as np
import pytest
from scipy import stats
from studies.study_oracles import BANDS, weighted_quantiles, within
from studies.test_correlated import on_off

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.models.flat_priors import outweighed
from refprior.models.priors import Normal, Uniform
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec
from refprior.studies.hybrid import toy_cls_limit
from refprior.studies.populations import population_for

OBSERVED = [12, 100]


def log_uniform(*ranges, control=100.0, error=None):
    """A background with lnU factors of these sizes, and perhaps a lnN, of which a tenth is in the search."""
    sizes = {f"k{i}": size for i, size in enumerate(ranges)}
    parameters = dict.fromkeys(sizes, Uniform(-1.0, 1.0))
    if error:
        sizes, parameters = sizes | {"error": error}, parameters | {"error": Normal()}
    factors = [LogNormal(name, size, 1 / size) for name, size in sizes.items()]
    channels = [
        Channel("search", [Sample("signal", [1.0], signal=True), Sample("background", [10.0], factors)]),
        Channel("control", [Sample("background", [control], factors)]),
    ]
    return rp.TemplateModel(Spec(channels if control else channels[:1], parameters))


def peak(background, slope=-0.2, mass=5.0):
    return rp.UnbinnedModel(
        1.0,
        "b",
        (0, 10),
        lambda x, mass: np.exp(-0.5 * ((x - mass) / 0.3) ** 2),
        lambda x, slope: np.exp(slope * x),
        nuisances={"b": background, "slope": slope, "mass": mass},
    )


def custom(prior, control=10.0, unit=1.0):
    def means(theta, b):
        return theta / unit + b, control * b

    def logpdf(n, theta, b):
        return sum(
            k * np.log(mean) - mean for k, mean in zip(n, means(theta, b), strict=True) if control or k
        )

    return rp.CustomModel(
        logpdf, lambda t, rng, b: rng.poisson(means(t, b)), null=0.0, nuisances={"b": prior}
    )


CASES = {
    "wide": (lambda: log_uniform(10), ("k0",)),
    "narrow": (lambda: log_uniform(1.2), ()),
    "the only handle on the background": (lambda: log_uniform(100, control=0), ()),
    "two whose product is measured": (lambda: log_uniform(10, 10), ("k0", "k1")),
    "hidden by another error": (lambda: log_uniform(1.5, control=1e6, error=1.3), ()),
    "yield": (lambda: peak(stats.uniform(0, 1000)), ("b",)),
    "narrow yield": (lambda: peak(stats.uniform(95, 10)), ()),
    "log-uniform yield": (lambda: peak(stats.loguniform(1, 1e4)), ("b",)),
    "shape": (lambda: peak(rp.Gamma(100, 10), stats.uniform(-2, 2)), ("slope",)),
    "the signal's position": (lambda: peak(rp.Gamma(100, 10), mass=stats.uniform(1, 8)), ()),
    "joint": (lambda: rp.JointModel([peak(stats.uniform(95, 10)), log_uniform(10)]), ("k0",)),
    "custom": (lambda: custom(stats.uniform(0, 100)), ("b",)),
    "custom in a tiny unit": (lambda: custom(stats.loguniform(1, 100), unit=1e-40), ("b",)),
    "narrow custom": (lambda: custom(stats.uniform(9, 2)), ()),
    "custom without a control": (lambda: custom(stats.uniform(0, 1000), control=1e-9), ()),
    "custom and not flat": (lambda: custom(rp.Gamma(50, 30)), ()),
}


@pytest.mark.parametrize("case", CASES)
def test_which_flat_priors_are_outweighed(case):
    build, names = CASES[case]
    assert outweighed(build()) == names


def test_the_information_is_the_control_count_s():
    """The prior's variance in ln k is ln²κ / 3, and the mean count over it is 100 sinh(ln κ) / ln κ."""
    ratio = 100 * math.sinh(math.log(3)) * math.log(3) / 3
    assert outweighed(log_uniform(3), 0.98 * ratio) and not outweighed(log_uniform(3), 1.02 * ratio)


@pytest.fixture(scope="module")
def postfit_bands():
    """A prior that is flat in ln k makes each toy's control count a gamma prior on its background."""
    search, control = np.meshgrid(np.arange(28), np.arange(50, 160, 6), indexing="ij")
    weights = stats.nbinom.pmf(search + control, 112, 0.5) * stats.binom.pmf(search, search + control, 1 / 11)
    limits = [
        rp.posterior(rp.CountingModel(1.0, rp.Gamma(m / 10, math.sqrt(m) / 10)), n).upper_limit()
        for n, m in zip(search.flat, control.flat, strict=True)
    ]
    return weighted_quantiles(limits, weights.ravel() / weights.sum(), BANDS)


@pytest.mark.parametrize("size", [10, 100])
def test_bands_do_not_depend_on_the_range(size, postfit_bands):
    found = rp.expected_limits(log_uniform(size), OBSERVED)
    assert found.ensemble == "postfit" and "outweigh" in found.notes[0]
    assert all(map(within, found.limits, postfit_bands))


def test_blind_bands_follow_the_control_channel():
    found = rp.expected_limits(log_uniform(100).with_control_channels("control"), [np.nan, 100], blind=True)
    assert all(map(within, found.limits, rp.expected_limits(rp.CountingModel(1.0, rp.Gamma(10, 1))).limits))


def test_cls_from_postfit_toys_does_not_depend_on_the_range(monkeypatch):
    monkeypatch.setattr("refprior.studies.hybrid._TOLERANCE", 0.04)
    events = np.random.default_rng(0).exponential(5, 70) % 10
    known = rp.compare(peak(70.0), events).limits["cls"]
    found = toy_cls_limit(rp.posterior(peak(stats.uniform(0, 1e4)), events), 0.95)
    assert "post-fit" in found[1] and found[0] == pytest.approx(known, rel=0.15)


def test_a_narrow_range_is_drawn_from():
    population = population_for(engine_for(log_uniform(1.2)), [0, 0], blind=True)
    draws = population.nuisances(0.0, 2000, np.random.default_rng(0))[:, 0]
    assert stats.kstest(draws, stats.uniform(-1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("top", [1e3, 1e5])
def test_unbinned_and_custom_yields_come_from_the_data(top):
    rng = np.random.default_rng(0)
    for model, observed, mean, sd in (
        (peak(stats.uniform(0, top)), rng.uniform(0, 10, 100), 101, math.sqrt(101)),
        (custom(stats.uniform(0, top)), np.array(OBSERVED), 113 / 11, math.sqrt(113) / 11),
    ):
        draws = population_for(engine_for(model), observed).nuisances(0.0, 2000, rng)[:, 0]
        assert draws.mean() == pytest.approx(mean, abs=0.15 * sd) and draws.std() == pytest.approx(
            sd, rel=0.1
        )


@pytest.mark.parametrize("case", ["wide", "yield", "custom"])
def test_toys_that_may_read_no_data_are_refused(case):
    observed = [5.0] if case == "yield" else OBSERVED
    for choice in ({"observed": observed, "blind": True}, {"observed": observed, "ensemble": "prior"}, {}):
        with pytest.raises(rp.InputError, match="no prediction"):
            rp.expected_limits(CASES[case][0](), **choice)


def test_control_channels_that_miss_the_parameter_are_refused():
    spec = log_uniform(10).spec
    idle = Channel("other", [Sample("rest", [50.0])], control=True)
    model = rp.TemplateModel(Spec([*spec.channels, idle], spec.parameters))
    with pytest.raises(rp.InputError, match=r"k0.*control channels"):
        rp.expected_limits(model, [*OBSERVED, 50], blind=True)


def test_the_fixed_ensemble_does_not_take_the_middle_of_a_fit_range():
    model, observed = on_off()
    engine = engine_for(model.with_priors({"k": stats.uniform(0, 100)}))
    assert population_for(engine, observed, "fixed").draw(0.0, None) == pytest.approx([1.0], abs=0.02)
    assert population_for(engine, None, nuisances={"k": 2}).draw(0.0, None) == [2]
    assert population_for(engine_for(log_uniform(10)), None, "fixed").draw(0.0, None) == [0]


def test_the_global_significance_does_not_depend_on_the_range():
    low, high = stats.norm.isf(stats.binom.sf([24, 25], 125, 1 / 11))
    for size in (10, 100):
        found = rp.look_elsewhere({"only": (log_uniform(size), [25, 100])}, bayes_factor=False).local_z
        assert low - 4 * found.error < found < high + 4 * found.error


def test_control_channels_beside_events_are_not_passed_over():
    card = log_uniform(1.2).with_control_channels("control")
    engine, observed = engine_for(rp.JointModel([peak(rp.Gamma(100, 10)), card]), "flat"), [[5.0], OBSERVED]
    for options in ({"blind": True}, {"name": "prior"}):
        with pytest.raises(rp.InputError, match="can't keep the control channels' counts"):
            population_for(engine, observed, **options)
    assert population_for(engine, observed).name == "postfit"
    assert population_for(engine, observed, "fixed", blind=True).name == "fixed"


@pytest.mark.parametrize(("size", "shared"), [(1.2, True), (10, False)])
def test_toys_share_the_loss_only_where_the_data_do_not_set_it(size, shared):
    engine, strengths = engine_for(log_uniform(size), "flat"), np.array([0.0, 5.0, 15.0])

    def loss(engine, counts):
        marginal = engine.marginal(np.array(counts, float), Sampling(0.1, workers=1))
        return marginal.divergences(strengths, strengths[:1], "profile")[0]

    near = engine.with_loss_near(np.array([25.0, 100.0]))
    assert loss(near, [20, 115]) == pytest.approx(loss(engine, [20, 115]), rel=0.01)
    assert np.array_equal(loss(near, [20, 115]), loss(near, [25, 100])) == shared
