"""Events of fixed shapes together with a template model, against sums on dense grids."""

import numpy as np
import pytest
from scipy import special, stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.models.combination import as_spec

PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)
BINNED_SIGNAL, BINNED_BACKGROUND, COUNT = 0.8, (3, 0.6), 5
BINNED = rp.CountingModel(BINNED_SIGNAL, rp.Gamma(*BINNED_BACKGROUND))
TEMPLATE = rp.TemplateModel(as_spec(BINNED))
EVENTS = oracles.toy_events(16, 9, (3, 125, 2))
DENSITIES = {"flat": np.ones_like, "user": stats.expon(0, 5).pdf}


def limit_on_a_grid(signal, background, events, prior):
    (e, b, c), weights = oracles.product_rule(
        oracles.gamma_rule(*signal, 10),
        oracles.gamma_rule(*background, 12),
        oracles.gamma_rule(*BINNED_BACKGROUND, 8),
    )
    (points, widths), strengths, logs = oracles.simpson_rule(size=121), oracles.grid(40) + 1e-20, []
    peak, falling = oracles.truncated(PEAK), oracles.truncated(FALLING)
    events = np.array(events, float)
    for s in strengths:
        terms = np.log(np.outer(s * e, peak(events)) + np.outer(b, falling(events))).sum(axis=1) - s * e - b
        terms += stats.poisson.logpmf(COUNT, s * BINNED_SIGNAL + c)
        if prior == "method1":
            rates = np.outer(s * e, peak(points)) + np.outer(b, falling(points))
            information = np.outer(e, peak(points)) ** 2 / rates @ widths
            terms += 0.5 * np.log(information + BINNED_SIGNAL**2 / (s * BINNED_SIGNAL + c))
        else:
            terms += np.log(DENSITIES[prior](s))
        logs.append(special.logsumexp(terms, b=weights))
    return oracles.quantile(strengths, np.array(logs))


def limit_with(binned, signal, background, events, prior, peak=PEAK, **more):
    unbinned = rp.UnbinnedModel(rp.Gamma(*signal), rp.Gamma(*background), WINDOW, peak, FALLING, **more)
    prior = stats.expon(0, 5) if prior == "user" else prior
    return rp.posterior(*rp.combine((binned, COUNT), (unbinned, events)), prior, 0.002).upper_limit()


@pytest.mark.parametrize("prior", ["method1", "flat", "user"])
@pytest.mark.parametrize(
    ("signal", "background", "events"),
    [
        ((1, 0), (9, 2), EVENTS),
        ((1, 0), (9, 2), []),
        ((1, 0), (9, 0), EVENTS),
        ((1, 0.1), (9, 0), EVENTS),
        ((1, 0), (0, 0), [124, 126]),
        ((1, 0), (0, 0), []),
    ],
)
def test_known_yields(signal, background, events, prior):
    expected = limit_on_a_grid(signal, background, events, prior)
    assert_within_error(limit_with(TEMPLATE, signal, background, events, prior), expected)
    assert limit_with(BINNED, signal, background, events, prior) == pytest.approx(expected, rel=1e-5)


def test_a_known_signal_under_method_2():
    ours, theirs = (limit_with(binned, (1, 0), (9, 2), EVENTS, "method2") for binned in (TEMPLATE, BINNED))
    assert_within_error(rp.Estimate(ours, np.hypot(ours.error, theirs.error)), theirs)


@pytest.mark.parametrize("sampled", [False, True])
def test_method_1_averages_the_root_of_the_summed_information(sampled):
    """Adding the square of the events' mean root to the bin's information would be 1% off here."""
    case = (3, 4), (2, 1), [], "method1"
    shape = {"peak": rp.shapes.gaussian(stats.norm(125, 1e-6), 2)} if sampled else {}
    assert_within_error(limit_with(TEMPLATE, *case, **shape), limit_with(BINNED, *case))


def test_a_known_signal_keeps_its_likelihood_and_information_at_any_strength():
    shapes = {"a": FALLING, "b": stats.uniform(100, 60)}
    model = rp.UnbinnedModel(1, {"a": rp.Gamma(5, 1), "b": rp.Gamma(5, 8)}, WINDOW, PEAK, shapes)
    integral = engine_for(model).marginal(model.validate(EVENTS[-3:]), Sampling()).integral
    strengths = np.array([1e14, 1e30, 1e200])
    assert integral.log_likelihood(strengths) == pytest.approx(-strengths)
    assert integral.log_root_information(strengths) == pytest.approx(-0.5 * np.log(strengths), abs=1e-4)


def test_an_event_that_no_background_explains_rules_the_null_out():
    unbinned = rp.UnbinnedModel(1, 0, WINDOW, PEAK, FALLING)
    assert rp.posterior(*rp.combine((TEMPLATE, COUNT), (unbinned, [125]))).pdf(0) == 0
