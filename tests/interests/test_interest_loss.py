"""The profile loss of one or two parameters of interest, against direct fits."""

import numpy as np
import pytest
from interests.fit_oracles import (
    INTERFERING,
    KAPPA,
    SIGNED,
    SQUARE,
    TWO_COUPLINGS,
    TWO_STRENGTHS,
    Rates,
    rough_bulk,
)

from refprior.engines.interests.loss import interest_loss
from refprior.engines.interests.pair_loss import pair_loss
from refprior.engines.profile.asimov import template_loss


def smaller(divergences):
    return np.minimum(*divergences)


@pytest.mark.parametrize(
    ("rates", "counts"),
    [(SIGNED, [80, 25]), (INTERFERING, [150, 65, 25]), (KAPPA, [45, 15]), (TWO_STRENGTHS, [80, 40, 18])],
    ids=["deficit", "two peaks", "null at one", "another strength"],
)
def test_divergences_agree_with_direct_fits(rates, counts):
    counts, model = np.array(counts, float), rates.model
    name, others = model.parameter, rates.profile(counts, {}, starts=[1.0])[1]
    bulk = rough_bulk(rates, counts, others)
    values = np.array([bulk[1], bulk[-2], model.null])
    loss = interest_loss(model, counts, bulk)
    direct = np.array([[rates.divergence({name: a}, {name: b}, others) for b in values] for a in values])
    found = smaller(loss.divergences(values, values))
    assert found == pytest.approx(np.minimum(direct, direct.T), rel=0.01, abs=0.005)
    assert loss.accuracy < 0.01


def test_a_pure_square_has_the_loss_of_a_strength():
    counts, values = np.array([40.0, 25, 15]), np.array([-2.6, -2.0, 0.0, 1.5, 2.0, 2.9])
    found = interest_loss(SQUARE.model, counts, rough_bulk(SQUARE, counts)).divergences(values, values)
    expected = template_loss(SQUARE.with_strength, counts).divergences(values**2, values**2)
    assert smaller(found) == pytest.approx(smaller(expected), rel=0.01, abs=0.005)


@pytest.mark.parametrize("root", ["sqrt(mu)", "mu^0.5"])
def test_an_interference_in_a_root_has_the_loss_of_its_coupling(root):
    def divergences(name, terms, power):
        yields = dict(zip(terms, ([4.0, 10, 2], [3.0, -14, -3]), strict=True))
        model = Rates([30.0, 45, 12], yields, {name: 0.0}, (1.05, 1), {name: (0.0, np.inf)}).model
        loss = interest_loss(model, np.array([30.0, 31, 9]), np.linspace(0.1, 1.3, 16) ** power)
        values = np.array([0.0, 0.05, 0.6, 1.4]) ** power
        return smaller(loss.divergences(values, values))

    expected = divergences("c", ["c^2", "c"], 1)
    assert divergences("mu", ["mu", root], 2) == pytest.approx(expected, rel=0.01, abs=0.005)


@pytest.mark.parametrize(
    ("rates", "counts", "peaks"),
    [
        (TWO_STRENGTHS, [80, 40, 18], [[1.5, 1.4]]),
        (TWO_COUPLINGS, [180, 80, 40, 25], [[1.3, 1.6], [-2.5, -1.8]]),
    ],
    ids=["strengths", "couplings"],
)
def test_the_loss_of_a_pair_agrees_with_direct_fits_within_its_accuracy(rates, counts, peaks):
    rng = np.random.default_rng(3)
    draws = rng.choice(peaks, 500) + rng.uniform(-1, 1, (500, 2))
    loss = pair_loss(rates.model, np.array(counts, float), ("a", "b"), draws)
    truths, estimates = draws[:4], np.vstack([[0.0, 0.0], draws[4:7]])
    ours, theirs = ([dict(zip("ab", row, strict=True)) for row in own] for own in (truths, estimates))
    direct = np.array([[min(rates.divergence(t, e), rates.divergence(e, t)) for e in theirs] for t in ours])
    misses = (loss.intrinsic(truths, estimates) - direct) / (direct + 0.5)
    assert np.sqrt(np.mean(misses**2)) < 2 * loss.accuracy < 0.05
