import math

import numpy as np
import pytest
from scipy import integrate, stats
from unbinned import oracles
from unbinned.oracles import WINDOW

import refprior as rp
from refprior.models.priors import GammaPrior
from refprior.models.unbinned.coordinates import coordinate_of

PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)
MASS = {"mass": stats.norm(125, 1)}


def model(**changes):
    arguments = {
        "signal": 1,
        "background": 5,
        "window": WINDOW,
        "signal_shape": PEAK,
        "background_shape": FALLING,
    }
    return rp.UnbinnedModel(**(arguments | changes))


def density(shape, x, window=WINDOW):
    """The normalised shape, from the likelihood of one event."""
    alone = model(signal_shape=shape, background=0, window=window)
    return np.exp([alone.log_likelihood(np.array([value]), 1.0, np.empty(0)) + 1 for value in x])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (rp.shapes.uniform(), stats.uniform(0, 200)),
        (rp.shapes.exponential(-0.025), FALLING),
        (rp.shapes.power_law(-4), stats.pareto(3)),
        (rp.shapes.bernstein([0, 1, 0]), stats.beta(2, 2, 100, 60)),
        (rp.shapes.breit_wigner(125, 3), stats.cauchy(125, 1.5)),
        (rp.shapes.voigt(125, 1e-7, 3), stats.cauchy(125, 1.5)),
        (rp.shapes.crystal_ball(125, 2, 1.2, 3), stats.crystalball(1.2, 3, 125, 2)),
        (rp.shapes.double_crystal_ball(125, 2, 1.2, 3, 30, 5), stats.crystalball(1.2, 3, 125, 2)),
        (lambda x: (x > 120.0001) * (x < 133.3), stats.uniform(120.0001, 13.2999)),
    ],
)
def test_shapes_are_normalised_in_the_window(shape, expected):
    x = np.array([103.0, 121, 125, 131])
    assert density(shape, x) == pytest.approx(oracles.truncated(expected)(x), rel=1e-8)


def test_tails_on_the_high_side_mirror_those_on_the_low_side():
    x, window = np.array([110.0, 124, 140]), (100, 150)
    low = density(rp.shapes.crystal_ball(125, 2, 1.2, 3), 250 - x, window)
    assert density(rp.shapes.crystal_ball(125, 2, -1.2, 3), x, window) == pytest.approx(low)
    assert density(rp.shapes.double_crystal_ball(125, 2, 30, 5, 1.2, 3), x, window) == pytest.approx(low)


def test_a_needle_on_a_pedestal_is_found():
    needle = stats.norm(133.337, 0.003)
    assert density(lambda x: 1 / 60 + needle.pdf(x), [110.0]) == pytest.approx([1 / 120], rel=1e-8)


def test_simulated_events_follow_the_intensity_in_a_window_with_gaps():
    ranges = [(100, 124), (126, 160)]
    mixed = model(
        background=15_000, window=ranges, signal_shape=rp.shapes.gaussian("mass", 2), nuisances=MASS
    )
    events = mixed.simulate(5000, np.array([127.0]), np.random.default_rng(0))
    x = np.concatenate([np.linspace(*ends, 4001) for ends in ranges])
    heights = oracles.truncated(stats.norm(127, 2), ranges)(x) + 3 * oracles.truncated(FALLING, ranges)(x)
    areas = np.concatenate(
        [
            integrate.cumulative_trapezoid(h, p, initial=0)
            for h, p in zip(np.split(heights, 2), np.split(x, 2), strict=True)
        ]
    )
    areas[4001:] += areas[4000]
    assert abs(len(events) - 20_000) < 4 * math.sqrt(20_000)
    assert len(mixed.validate(events)) == len(events)
    assert stats.kstest(events, lambda v: np.interp(v, x, areas / 4)).pvalue > 0.01


def test_simulated_events_keep_the_correlation_of_two_axes():
    shape = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])
    plane = rp.UnbinnedModel(1, 0, [(-6, 6), (-6, 6)], shape, lambda x, y: 1.0)
    events = plane.simulate(5000, np.empty(0), np.random.default_rng(0))
    assert np.cov(events.T) == pytest.approx(shape.cov, abs=0.07)


def test_a_joint_likelihood_is_the_sum_of_its_parts():
    first = model(signal=rp.Gamma(1, 0.1), signal_shape=rp.shapes.gaussian("mass", 2), nuisances=MASS)
    second = model(
        background=rp.Gamma(5, 1), signal_shape=rp.shapes.gaussian("mass", rp.Gamma(3, 1)), nuisances=MASS
    )
    counting = rp.CountingModel([1, 2], rp.Gamma([3, 4], [0, 1]))
    joint = rp.JointModel({"a": first, "bins": counting, "b": second})
    rng = np.random.default_rng(1)
    nuisances = joint.draw_nuisances(1.0, rng)
    value = dict(zip(joint.nuisance_names, nuisances, strict=True))
    data = joint.validate(joint.simulate(2.0, nuisances, rng))
    parts = zip(joint.parts.items(), data, strict=True)
    expected = sum(
        part.log_likelihood(
            own, 2.0, np.array([value.get(n) or value[f"{n}[{label}]"] for n in part.nuisance_names])
        )
        for (label, part), own in parts
    )
    assert len(value) == 5
    assert joint.log_likelihood(data, 2.0, nuisances) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"signal_shape": lambda x: np.sqrt(x - 110)}, r"signal_shape is nan at x=10\d"),
        ({"signal_shape": lambda x: math.log(x - 110) ** 2}, r"signal_shape is nan at x=10\d"),
        ({"background_shape": lambda x: 130 - x}, r"background_shape is -\S+ at x=13"),
        ({"signal_shape": lambda x: np.ones((len(x), 2))}, r"returned an array of shape \(1, 2\) for x=100"),
        ({"signal_shape": lambda x: np.sum(x)}, "return one value for each point"),
        ({"signal_shape": lambda x: None}, "returned None for x=100"),
        ({"signal_shape": lambda x: x.missing}, "raised AttributeError.* for x=100"),
        (
            {"signal_shape": lambda x, mass: np.sqrt(mass - 123) + 0 * x, "nuisances": MASS},
            r"nan at x=\S+, mass=120.01",
        ),
        ({"signal": lambda mass: mass - 124, "nuisances": MASS}, "yield of signal is -3.99 at mass=120.01"),
        ({"signal": lambda mass: [1, 2], "nuisances": MASS}, r"shape \(2,\) for mass=125"),
        ({"signal_shape": lambda x, mass: x}, "takes x, mass.*give each further argument a prior"),
        ({"signal_shape": rp.shapes.gaussian("mas", 1), "nuisances": MASS}, "refers to 'mas'"),
        ({"signal_shape": rp.shapes.gaussian(125, stats.norm(1, 1))}, "sigma=-3.99.*Gamma"),
        ({"signal_shape": rp.shapes.gaussian(125, -1)}, "sigma is -1"),
        ({"signal_shape": stats.norm(0.125, 0.002)}, "0 throughout the window"),
        ({"signal_shape": stats.norm(125, -2)}, "nan at x="),
        ({"signal_shape": stats.poisson(3)}, "give a continuous SciPy distribution"),
        ({"signal_shape": ([1, 2], [110, 120, 160])}, r"covers \[110, 160\]"),
        ({"signal_shape": ([1, -2], [100, 120, 160])}, "holds -2 in bin 2"),
        ({"signal_shape": stats.uniform(100, 1), "background_shape": stats.uniform(100, 2)}, "125.0.*both 0"),
        ({"nuisances": MASS}, "no shape or yield uses the nuisance 'mass'"),
        ({"signal": 0}, "signal is 0"),
        ({"background": -1}, "background is -1"),
        ({"background": {"a": 1}}, "the same keys"),
        ({"window": (160, 100)}, "low end below"),
        ({"window": (0, math.inf)}, "finite ends"),
        ({"window": [(100, 130), (120, 160)]}, "overlap"),
        ({"window": (130, 160)}, r"1 of the 1 events lie outside.*model.select"),
    ],
)
def test_faults_are_named_with_their_arguments(changes, message):
    with pytest.raises(rp.InputError, match=message):
        rp.posterior(model(**changes), [125.0])


@pytest.mark.parametrize(
    ("observed", "message"),
    [(3, "not their number"), ([125, math.nan], "event 2 is nan"), ([[125, 1]], "shape")],
)
def test_bad_events_are_refused(observed, message):
    with pytest.raises(rp.InputError, match=message):
        model().validate(observed)


def test_categories_must_agree_on_a_shared_prior():
    parts = [
        model(signal_shape=rp.shapes.gaussian("mass", 2), nuisances={"mass": stats.norm(m, 1)})
        for m in (125, 126)
    ]
    with pytest.raises(rp.InputError, match="'mass' has two priors"):
        rp.JointModel(parts)
    with pytest.raises(rp.InputError, match="no data for 'b'"):
        rp.JointModel({"a": model(), "b": model()}).validate({"a": []})


def test_a_moving_edge_that_cannot_be_normalised_is_refused():
    box = model(signal_shape=lambda x, mass: np.abs(x - mass) < 2, nuisances=MASS)
    with pytest.raises(rp.ComputationError, match="sharp edge"):
        rp.posterior(box, [124.0, 125.5])


def test_a_histogram_of_densities_with_uneven_bins_is_not_read_as_counts():
    events = np.linspace(101, 159, 50)
    with pytest.raises(rp.InputError, match="seems to hold densities"):
        model(signal_shape=np.histogram(events, [100, 110, 130, 160], density=True))
    even = [model(signal_shape=np.histogram(events, 6, WINDOW, density=flag)) for flag in (True, False)]
    assert rp.posterior(even[0], [125]).upper_limit() == pytest.approx(
        rp.posterior(even[1], [125]).upper_limit()
    )


def test_a_spike_that_only_an_event_reveals_is_refused():
    spiked = model(signal_shape=lambda x: 1 + 1e7 * (np.abs(x - 125.0123) < 1e-6))
    with pytest.raises(rp.ComputationError, match=r"spike at x=125\.0123"):
        rp.posterior(spiked, [110, 125.0123])


@pytest.mark.parametrize("shape", [0.1, 0.5, 30, 1e7])
def test_many_gamma_draws_have_their_deviates_probabilities(shape):
    deviates, prior = np.linspace(-7, 7, 1001), coordinate_of(GammaPrior(shape, 1.0))
    values, gamma = prior.at_deviates(deviates), stats.gamma(shape)
    tails = np.where(deviates < 0, gamma.cdf(values), gamma.sf(values))
    assert -stats.norm.ppf(tails) == pytest.approx(np.abs(deviates), abs=1e-6 if shape < 1e5 else 0.01)
