"""The compiled model against the spec's definitions, written out again in plain NumPy."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from refprior.engines.sampled.target import Target
from refprior.errors import InputError
from refprior.models.formulas import ARITIES, parse_formula
from refprior.models.priors import Choice, Fixed, Free, GammaPrior, Normal, Uniform
from refprior.models.template import kernels
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import (
    BinScale,
    Channel,
    Ensemble,
    Formula,
    LogNormal,
    Morph,
    PooledError,
    Sample,
    Scale,
    Shift,
    Spec,
)
from refprior.numerics import lanes
from refprior.numerics.compiled import kernel

PRIORS = {
    "a": Normal(),
    "b": Normal(0.0, 1.0, -4.0, 4.0),
    "c": Normal(0.2, 0.8, sd_below=0.5),
    "t": Uniform(-1.0, 1.0),
    "g": GammaPrior(9.0, 8.0, high=10.0),
    "n": Normal(1.0, 0.3, low=0.0),
    "k": Free(1.0, 0.0, 5.0),
    "offset": Free(0.5, -3.0, 3.0, power=0),
    "x": Normal(),
    "y": Normal(),
    "held": Fixed(0.7),
    "member": Choice(3),
}
OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "pow": np.power}
OPERATIONS |= {"min": min, "max": max, "exp": np.exp, "log": lambda x: np.log(x) if x > 0 else math.nan}
OPERATIONS |= {"sqrt": np.sqrt, "abs": abs}
OPERATIONS |= {name: getattr(math, name) for name in ("erf", "erfc", "sin", "cos", "atan", "tanh", "floor")}
OPERATIONS |= {"<": np.less, "==": np.equal, "if": lambda condition, value: value if condition else 0.0}


def random_sample(rng, name, bins, kind, signal=False):
    nominal = rng.uniform(2, 9, bins)

    def near():
        return nominal * rng.uniform(0.3, 1.6, bins)

    morphs = [
        Morph("a", near(), near()),
        Morph("b", near(), near(), -0.6, 0.6),
        Morph("held", near(), near()),
    ]
    shifts = [Shift("x", rng.normal(size=bins)), Shift("y", rng.normal(size=bins))]
    factor = LogNormal("a", *rng.uniform(0.6, 1.5, 2))
    formulas = [Formula(op, ("k", "g")[-ARITIES[op] :]) for op in OPERATIONS]
    formulas.append(parse_formula("g < 0 ? k * log(-g) : k"))
    options = {
        "combine factors": {
            "modifiers": [factor, LogNormal("t", 1.3, 1 / 1.3), LogNormal("b", 1.4, 0.9, scale=-0.5)]
        },
        "code 4": {"modifiers": [LogNormal(p, *rng.uniform(0.5, 2, 2), "histfactory") for p in "aabc"]},
        "scaled code 4": {"modifiers": [LogNormal("a", 1.3, 0.6, "histfactory", 0.5)]},
        "morphs": {"modifiers": morphs},
        "renormalised": {"modifiers": [*morphs, factor], "renormalise": True},
        "logarithmic": {"modifiers": morphs, "logarithmic": True, "renormalise": signal},
        "curved": {"modifiers": shifts, "curvature": rng.uniform(0, 0.2, bins)},
        "scales": {"modifiers": [Scale("k"), Scale("n"), Scale("held"), Scale(Formula("abs", ("offset",)))]},
        "signed": {"modifiers": [*morphs, Scale("offset"), BinScale(["c"] * bins)], "nominal": nominal / 4},
        "formulas": {"modifiers": [Scale(Formula("+", (Formula("/", (f, 6.0)), 1.0))) for f in formulas]},
        "bin scales": {"modifiers": [BinScale(["g", None, "n"] * (bins // 3)), BinScale(["k"] * bins)]},
        "pooled": {
            "modifiers": [factor, Scale("k"), PooledError(["x" if signal else "y"] * bins, near() / 9)]
        },
        "ensemble": {"modifiers": [Ensemble("member", [near(), near(), near()]), *shifts, factor]},
        "negative": {"modifiers": [*shifts, Scale("n")], "nominal": nominal - 4},
    }
    return Sample(name, **({"nominal": nominal} | options[kind]), signal=signal)


KINDS = ["combine factors", "code 4", "scaled code 4", "morphs", "renormalised", "logarithmic", "curved"]
KINDS += ["scales", "formulas", "bin scales", "pooled", "ensemble", "negative", "signed"]


def random_spec(kinds, seed=0):
    rng = np.random.default_rng(seed)
    channels = []
    for bins in (3, 12):
        samples = [random_sample(rng, f"{k} {n}", bins, k, signal=n == 0) for k in kinds for n in range(3)]
        channels.append(
            Channel(
                f"{bins} bins",
                [*samples, Sample("large", np.full(bins, 600.0 if "signed" in kinds else 60.0))],
            )
        )
    return Spec(channels, PRIORS)


def smooth_sign(x):
    return np.sign(x) if abs(x) > 1 else (3 * x**5 - 10 * x**3 + 15 * x) / 8


def code4(x, up, down):
    if abs(x) >= 1:
        return up**x if x > 0 else down**-x
    powers = [np.polynomial.Polynomial.basis(order) for order in range(1, 7)]
    rows = [[power.deriv(n)(end) for power in powers] for end in (1, -1) for n in range(3)]
    ends = [k * (sign * np.log(k)) ** n - (n == 0) for k, sign in ((up, 1), (down, -1)) for n in range(3)]
    return 1 + np.linalg.solve(rows, ends) @ [power(x) for power in powers]


def plain_yields(spec, values):
    def value(term):
        if isinstance(term, Formula):
            return OPERATIONS[term.operation](*map(value, term.arguments))
        return values[term] if isinstance(term, str) else term

    totals = []
    for channel in spec.channels:
        total, pools = np.zeros((2, len(channel.samples[0].nominal))), {}
        for sample in channel.samples:
            start = np.asarray(sample.nominal)
            scale = np.log if sample.logarithmic else np.asarray
            moved, factor, own = 0.0, 1.0, 1.0
            for m in sample.modifiers:
                if isinstance(m, Morph):
                    t, up, down = (
                        m.scale * values[m.parameter],
                        scale(m.up) - scale(start),
                        scale(m.down) - scale(start),
                    )
                    moved += t / 2 * (up - down + (up + down) * smooth_sign(t / m.width))
                elif isinstance(m, Shift):
                    moved += values[m.parameter] * m.slopes
                elif isinstance(m, Ensemble):
                    moved += m.yields[int(values[m.parameter])] - start
                elif isinstance(m, LogNormal):
                    t, up, down = m.scale * values[m.parameter], np.log(m.up), -np.log(m.down)
                    combine = np.exp(t * (up + down + (up - down) * smooth_sign(2 * t)) / 2)
                    factor *= combine if m.rule == "combine" else code4(t, m.up, m.down)
                elif isinstance(m, Scale):
                    factor *= value(m.factor)
                elif isinstance(m, BinScale):
                    own *= np.array([values.get(name, 1.0) for name in m.parameters])
            cells = start * np.exp(moved) if sample.logarithmic else start + moved
            if sample.curvature is not None:
                cells += sample.curvature * moved**2
            if sample.renormalise:
                cells = np.maximum(cells, 1e-9 * start.sum())
                cells *= start.sum() / cells.sum()
            total[int(not sample.signal)] += np.where(start < 0, cells, np.maximum(cells, 0)) * factor * own
            for m in sample.modifiers:
                if isinstance(m, PooledError):
                    key = int(not sample.signal), m.parameters[0]
                    pools[key] = pools.get(key, 0) + (factor * m.errors) ** 2
        for (row, name), variance in pools.items():
            total[row] += values[name] * np.sqrt(variance)
        totals.append(total)
    return np.hstack(totals)


def log_posterior(model, u, counts, strength, flat=False):
    """The density that the sampler follows, and its gradient."""
    gradient = np.zeros((1, len(u)))
    return Target(model, flat, counts, strength).evaluate(u[None], gradient)[0][0], gradient[0]


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS], ids=[*KINDS, "all"])
def test_yields_and_gradients(kinds):
    spec, rng = random_spec(kinds), np.random.default_rng(1)
    model = TemplateModel(spec)
    counts = model.simulate(1.0, model.central_nuisances(), rng)
    counts[1] = 0
    for u in 1.5 * rng.standard_normal((6, len(model.priors))):
        nuisances = model.to_natural(u)
        values = dict(zip(model.nuisance_names, nuisances, strict=True)) | {"held": 0.7}
        np.testing.assert_allclose(
            model.yields(nuisances), plain_yields(spec, values), rtol=1e-11, atol=1e-11
        )

        value, gradient = log_posterior(model, u, counts, 0.8)
        steps = 1e-6 * np.eye(len(u))
        ends = [[log_posterior(model, u + s, counts, 0.8)[0] for s in sign * steps] for sign in (1, -1)]
        rounding = 1e-8 * abs(value)
        np.testing.assert_allclose(gradient, np.subtract(*ends) / 2e-6, rtol=1e-6, atol=rounding)


def test_rows_of_nuisances_give_rows_of_yields():
    model = TemplateModel(random_spec(KINDS))
    rows = model.to_natural(np.random.default_rng(5).standard_normal((3, len(model.priors))))
    np.testing.assert_array_equal(np.stack(model.yields(rows), axis=1), [model.yields(row) for row in rows])


def test_backward_and_jacobian_agree_with_differences():
    model, rng = TemplateModel(random_spec(KINDS[:8])), np.random.default_rng(2)
    u, layout, work = 0.5 * rng.standard_normal(len(model.priors)), model.layout(), model.workspace()
    jacobian, curvature, gradient = np.zeros((model.bins, len(u))), np.zeros(len(u)), np.zeros(len(u))
    kernels.jacobian(layout, u, work, 2.0, jacobian, curvature)
    steps = 1e-6 * np.eye(len(u))
    ends = [[model.expected_counts(2.0, x) for x in model.to_natural(u + sign * steps)] for sign in (1, -1)]
    np.testing.assert_allclose(jacobian, np.subtract(*ends).T / 2e-6, atol=1e-6)
    assert curvature[0] == pytest.approx(1.0)

    weights, yields = rng.standard_normal((2, model.bins)), np.zeros((2, model.bins))

    def function(point):
        return kernels.forward(layout, point, work, *yields) + np.sum(weights * yields)

    differences = [(function(u + step) - function(u - step)) / 2e-6 for step in steps]
    function(u)
    kernels.backward(layout, work, *weights, gradient)
    np.testing.assert_allclose(gradient, differences, atol=1e-5)


@pytest.mark.parametrize(
    ("prior", "flat", "law"),
    [
        (Normal(2.0, 3.0), False, stats.norm(2, 3)),
        (Normal(1.0, 0.8, 0.0, 1.5), False, stats.truncnorm(-1.25, 0.625, 1, 0.8)),
        (Normal(0.0, 1.0, 2.0), False, stats.truncnorm(2, np.inf)),
        (Normal(0.0, 2.0, high=-1.0), False, stats.truncnorm(-np.inf, -0.5, 0, 2)),
        (GammaPrior(0.4, 2.0), False, stats.gamma(0.4, scale=0.5)),
        (GammaPrior(1e12, 1e12), False, stats.norm(1, 1e-6)),
        (GammaPrior(1.0, 0.01, high=10.0), False, stats.truncexpon(0.1, scale=100)),
        (Uniform(-1.0, 3.0), False, stats.uniform(-1, 4)),
        (Free(1.0, 0.0, 5.0), False, stats.powerlaw(0.5, scale=5)),
        (Free(1.0, 0.0, 5.0), True, stats.uniform(0, 5)),
        (Free(1.0, -5.0, 5.0, power=0), False, stats.uniform(-5, 10)),
    ],
)
def test_coordinates_carry_the_prior(prior, flat, law):
    model = TemplateModel(Spec([Channel("c", [Sample("b", [1.0])])], {"p": prior}))
    grid = np.linspace(-45, 9, 10801)
    density = np.exp([log_posterior(model, np.array([u]), np.ones(1), 0.0, flat)[0] for u in grid])
    cumulative = integrate.cumulative_simpson(density, x=grid, initial=0)
    values = model.to_natural(grid[:, None])
    np.testing.assert_allclose(cumulative / cumulative[-1], law.cdf(values[:, 0]), atol=1e-6)
    bulk = density > 1e-4 * density.max()
    np.testing.assert_allclose(model.to_unconstrained(values[bulk])[:, 0], grid[bulk], atol=1e-8)
    if not isinstance(prior, Free):
        rng = np.random.default_rng(3)
        assert stats.kstest(model.draw_many(0.0, 5000, rng)[:, 0], law.cdf).pvalue > 1e-3


def test_split_normal_draws_and_density_agree():
    model = TemplateModel(Spec([Channel("c", [Sample("b", [1.0])])], {"p": Normal(1.0, 3.0, sd_below=1.0)}))
    rng = np.random.default_rng(4)
    above = np.mean([model.draw_nuisances(0.0, rng)[0] > 1 for _ in range(400)])
    assert above == pytest.approx(0.75, abs=4 * math.sqrt(0.75 * 0.25 / 400))
    for x in (0.0, 4.0):
        assert model.log_constraints(np.array([x])) == pytest.approx(
            model.log_constraints(model.central_nuisances()) - 0.5
        )
        assert log_posterior(model, model.to_unconstrained([x]), np.ones(1), 0.0)[0] == pytest.approx(-0.5)


def test_negative_total_has_zero_density_unless_clipped():
    channel = Channel("c", [Sample("b", [1.0], [Shift("x", [1.0])], floor=False)])
    plain, clipped = (TemplateModel(Spec([replace(channel, clip=c)], {"x": Normal()})) for c in (False, True))
    u = np.array([-2.0])
    assert (
        log_posterior(plain, u, np.zeros(1), 0.0)[0] == -math.inf == plain.log_likelihood(np.zeros(1), 0.0, u)
    )
    assert log_posterior(clipped, u, np.zeros(1), 0.0)[0] == -2.0
    assert log_posterior(clipped, u, np.ones(1), 0.0)[0] == -math.inf
    assert log_posterior(clipped, u * np.nan, np.zeros(1), 0.0)[0] == -math.inf


@pytest.mark.parametrize(
    ("modifiers", "message"),
    [
        ([Scale("missing")], "'missing' has no prior"),
        ([Morph("a", [1.0], [1.0, 2.0])], "yields of 'a' must be 2 numbers"),
        ([Shift("a", [1.0, math.nan])], "yields of 'a' must be finite"),
        ([LogNormal("a", -1.0, 1.0)], "'a' has the factors -1"),
        ([BinScale(["g"])], "one for each"),
        ([Scale(Formula("sine", ("a",)))], "can't apply 'sine'"),
        ([PooledError(["x", "x"], [1.0, 1.0])], "not linear in the strength"),
        ([Ensemble("a", [[1.0, 2.0]])], "must pick one"),
    ],
)
def test_bad_specs_are_located(modifiers, message):
    signal = Sample("a signal", [1.0, 1.0], [PooledError(["x", "x"], [1.0, 1.0])], signal=True)
    with pytest.raises(InputError, match=f"channel 'c', sample 'b': .*{message}"):
        TemplateModel(Spec([Channel("c", [signal, Sample("b", [1.0, 2.0], modifiers)])], PRIORS))


def test_vector_exponential():
    @kernel
    def exponentiate(values, zero):
        pointer = lanes.section(values, zero, 0)
        for start in range(0, len(values), lanes.LANES):
            lanes.store(pointer, start, lanes.exp(lanes.load(pointer, start)))

    arguments = np.r_[np.linspace(-500, 500, 4001), 0.0, 1e-20, -1e-9, 1.0, np.nan, 1e9, -np.inf]
    values = arguments.copy()
    exponentiate(values, np.zeros(1, int))
    np.testing.assert_allclose(values, np.exp(arguments.clip(-500, 500)), rtol=5e-16)
