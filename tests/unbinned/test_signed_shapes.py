"""Formulas and polynomials, and the wall where they turn negative."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.models.priors import Free

PEAK = stats.norm(125, 2)
SQUARE = {"a": stats.uniform(-2, 4), "b": stats.uniform(-2, 4)}


def model_of(shape, window=WINDOW, background=1.0, **options):
    return rp.UnbinnedModel(1, background, window, PEAK, shape, **options)


def on_unit_range(x):
    return (x - 130) / 30


def is_positive(a, b):
    """1 + a t + b (2t² − 1) on [−1, 1], from its ends and its vertex."""
    inside = (b > 0) & (np.abs(a) < 4 * b)
    return (1 + b >= np.abs(a)) & ~(inside & (a**2 > 8 * b * (1 - b)))


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        (
            rp.shapes.chebyshev([-0.5, 0.2, 0.1]),
            lambda x: np.polynomial.chebyshev.chebval(on_unit_range(x), [1, -0.5, 0.2, 0.1]),
        ),
        (rp.shapes.polynomial([-0.012, 4e-5]), lambda x: 1 - 0.012 * x + 4e-5 * x**2),
        (
            rp.shapes.formula("exp(-x/tau) * (1 + a*x)", tau=20, a=0.1),
            lambda x: np.exp(-x / 20) * (1 + x / 10),
        ),
        (rp.shapes.formula("exp(-10*x)"), lambda x: np.exp(-10 * (x - 100))),
        (rp.shapes.formula("x^-400"), lambda x: (x / 100) ** -400),
        (rp.shapes.formula("gaus(x, 101, 0.01)"), stats.norm(101, 0.01).pdf),
    ],
)
def test_densities(shape, function):
    points = np.array([100.0, 100.99, 101.02, 131.0, 160.0])
    mass = integrate.quad(function, *WINDOW, points=[100.9, 101, 101.1], epsabs=0, epsrel=1e-12)[0]
    channel = model_of(shape).channel
    assert channel.densities(points[:, None], channel.centre)[1][0] == pytest.approx(
        function(points) / mass, rel=1e-8, abs=1e-280
    )


def test_a_formula_gives_the_standard_shapes_limit():
    events, nuisances = oracles.toy_events(1, 40, (4, 125, 2)), {"slope": stats.norm(-0.02, 0.01)}
    formula, standard = (
        rp.posterior(model_of(shape, background=rp.Gamma(40, 10), nuisances=nuisances), events).upper_limit()
        for shape in (rp.shapes.formula("exp(slope*x)"), rp.shapes.exponential("slope"))
    )
    assert_within_error(formula, standard)


def test_the_wall_lies_where_the_polynomial_touches_zero():
    model = model_of(rp.shapes.chebyshev(["a", "b"]), nuisances=SQUARE)
    values = np.random.default_rng(0).uniform(-2, 2, (20_000, 2))
    assert (model.layout.allowed(values) == is_positive(*values.T)).all()
    assert model.log_likelihood(np.array([150.0]), 1.0, [1.2, 0.0]) == -np.inf
    rng = np.random.default_rng(1)
    assert is_positive(*np.transpose([model.draw_nuisances(0, rng) for _ in range(50)])).all()
    with pytest.raises(rp.InputError, match=r"negative in the window at a=1\.2"):
        model.simulate(0, [1.2, 0.0], rng)


def test_the_wall_of_a_polynomial_with_several_valleys():
    values = np.random.default_rng(0).normal(0, 0.4, (3000, 6))
    layout = model_of(rp.shapes.chebyshev([stats.norm()] * 6)).layout
    series = [np.polynomial.Chebyshev([1, *row]) for row in values]
    least = np.array([f(np.append(f.deriv().roots().real.clip(-1, 1), [-1, 1])).min() for f in series])
    assert (layout.allowed(values) == (least > 0)).all()


@pytest.mark.parametrize("truth", [[-1.3, 0.31], [-1.2, 0.2], [0.0, 1.0]])
def test_the_fit_follows_the_wall_to_a_maximum_on_it_or_near_it(truth):
    model = model_of(rp.shapes.chebyshev(["a", "b"]), background=1e8, nuisances=SQUARE, bins=30)
    counts = model.simulate(0, truth, np.random.default_rng(0))
    likelihood = EventLikelihood(model.layout, model.events(counts), factored=True)
    fitted = likelihood.values(find_peaks(likelihood, 0.0, free=False)[0].centre[None])[0]
    assert model.log_likelihood(counts, 0, fitted) > model.log_likelihood(counts, 0, truth) - 2


def test_free_coefficients_give_the_limit_of_a_flat_prior_that_holds_all_allowed_ones():
    free = dict.fromkeys("ab", Free(0.0, -np.inf, power=0))
    models = [
        model_of(rp.shapes.chebyshev(["a", "b"]), background=1e3, nuisances=n, bins=30)
        for n in (free, SQUARE)
    ]
    counts = models[1].simulate(0, [-1.3, 0.4], np.random.default_rng(0))
    found, expected = (rp.posterior(model, counts).upper_limit() for model in models)
    assert abs(found - expected) < 4 * np.hypot(found.error, expected.error)


def test_correlated_free_parameters_do_not_hide_a_peak():
    priors = {"p1": stats.uniform(0, 30), "p2": stats.uniform(0, 15), "p3": stats.uniform(-2, 4)}
    dijet = rp.shapes.formula("(1 - x/13)^p1 / (x/13)^(p2 + p3*log(x/13))")
    edges = np.geomspace(1.1, 8, 41)
    model = rp.UnbinnedModel(1, 1e4, (1.1, 8), stats.norm(3, 0.15), dijet, nuisances=priors, bins=edges)
    signal, background = model.layout.cell_rates(np.array([[9, 5, 0.1]]))
    counts = 45 * signal[0] + background[0]
    best = model.log_likelihood(counts, 45, [9, 5, 0.1])
    null = optimize.minimize(
        lambda p: best - model.log_likelihood(counts, 0, p), [9, 5, 0.1], method="Nelder-Mead"
    )
    tail = rp.posterior(model, counts, tolerance=0.02).marginal.background_tail()
    assert stats.norm.isf(np.exp(tail.log_p)) == pytest.approx(np.sqrt(2 * null.fun), abs=1)


@pytest.mark.parametrize("events", [[], [101.0, 102.5, 104.0, 107.0, 109.0, 113.0, 118.0, 124.5, 126.0]])
def test_a_posterior_that_presses_on_the_wall(events):
    model = model_of(rp.shapes.chebyshev(["a", "b"]), background=8.0, nuisances=SQUARE)
    # The allowed region in closed form: a is within ±(1 + b) up to b = 1/3, and then within an ellipse.
    (u, b), weights = oracles.product_rule(special.roots_legendre(12), special.roots_legendre(24))
    b, u = np.append((2 * b - 1) / 3, (b + 2) / 3), np.tile(u, 2)
    reach = np.where(b < 1 / 3, 1 + b, np.sqrt(np.abs(8 * b * (1 - b))))
    a, weights = u * reach, np.append(2 * weights, weights) * reach

    def rates(x):
        t = on_unit_range(np.asarray(x))
        return PEAK.pdf(x), 8 * (1 + np.outer(a, t) + np.outer(b, 2 * t**2 - 1)) / (60 - 20 * b[:, None])

    points, point_weights = oracles.simpson_rule(size=121)
    strengths = oracles.grid(35, 61)
    logs = oracles.log_posterior(strengths, weights, (1, 8), rates(events), rates(points), point_weights)
    assert_within_error(rp.posterior(model, events).upper_limit(), oracles.quantile(strengths, logs))


def test_the_background_only_tail_is_that_of_the_cut_prior():
    """Two bins have so few outcomes that the tail can be summed."""
    model = rp.UnbinnedModel(
        1,
        4.0,
        (0, 2),
        ([1, 0], [0, 1, 2]),
        rp.shapes.chebyshev([stats.norm(0, 1.5)]),
        bins=2,
    )
    counts, slopes = np.indices((30, 30)).reshape(2, -1).T, np.linspace(-1, 1, 801)[:, None]
    first, second = counts.T
    # A signal fills the first bin up to its count.
    null, best = (
        (special.kl_div(first, own) + special.kl_div(second, 2 + slopes) + (slopes / 1.5) ** 2 / 2).min(
            axis=0
        )
        for own in (2 - slopes, np.maximum(2 - slopes, first))
    )
    extreme = counts[null - best >= (null - best)[9 * 30 + 1] - 1e-9]
    slopes, weights = special.roots_legendre(20)
    weights = weights * stats.norm(0, 1.5).pdf(slopes)
    chances = [stats.poisson.pmf(extreme, [2 - c, 2 + c]).prod(axis=1).sum() for c in slopes]
    assert_within_error(
        rp.significance(model, [9, 1]).z_pp, stats.norm.isf(weights @ chances / weights.sum())
    )


def test_method_2_refuses_a_wall_that_cuts_the_priors():
    model = model_of(rp.shapes.chebyshev(["a", "b"]), nuisances=SQUARE)
    with pytest.raises(rp.ComputationError, match="makes a shape negative"):
        rp.posterior(model, [120.0], prior="method2").upper_limit()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rp.shapes.chebyshev([1.5]), "background_shape is negative at x=100"),
        (lambda: rp.shapes.polynomial([stats.norm(-0.01, 1)]), "centre the priors"),
        (lambda: rp.shapes.formula("exp(-m/20)"), "has no x"),
        (lambda: rp.shapes.formula("exp(-x/tau)"), "refers to 'tau'"),
        (lambda: rp.shapes.formula("exp(-x/tau)", tua=3), "no parameter 'tua'; it has tau"),
        (lambda: rp.shapes.formula("sqrt(130 - x)"), "is nan at x=130"),
        (lambda: rp.shapes.formula("x - 300*gaus(x, 128.5, 0.05)"), "must be finite and not negative"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(rp.InputError, match=message):
        rp.posterior(model_of(make()), [120.0]).upper_limit()
