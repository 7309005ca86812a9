"""The background-only test of binned models, against sums over all counts."""

import math

import numpy as np
import pytest
from null_test.two_bins import KINDS, TwoBins, miss
from scipy import special, stats

import refprior as rp
from refprior.engines.profile.toys import template_test
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.models.combination import as_spec
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Formula, LogNormal, Sample, Scale, Spec
from refprior.numerics.normal import z_value


def z_and_root(model, counts, seed=0):
    counts, sampling = model.validate(counts), Sampling(seed=seed)
    if isinstance(model, TemplateModel):
        tail = template_test(model, counts).tail(sampling)
    else:
        tail = engine_for(model).marginal(counts, sampling).background_tail()
    return z_value(tail.log_p), tail.root


@pytest.mark.parametrize("kind", KINDS)
def test_z_pp_is_the_exact_sum(kind):
    case = TwoBins(kind, 3)
    for aim in (1.5, 3.0, 5.0):
        counts = case.counts_near(aim)
        (z, root), (exact_root, ends) = z_and_root(case.model, counts), case.z(counts)
        assert root == pytest.approx(exact_root, abs=0.01)
        assert abs(miss(z, ends)) < 4 * z.error <= 0.2
        assert ends[1] - ends[0] < 0.1


@pytest.mark.parametrize(("count", "mean", "sd"), [(10, 1, 0.2), (12, 30, 9), (31, 30, 3), (260, 100, 30)])
def test_one_bin_as_a_template_has_the_tail_of_its_count(count, mean, sd):
    model = TemplateModel(as_spec(rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(mean, sd))))
    exact = stats.norm.isf(stats.nbinom.sf(count - 1, (mean / sd) ** 2, 1 / (1 + sd**2 / mean)))
    z = z_and_root(model, [count])[0]
    assert abs(z - exact) < 4 * z.error <= 0.1 * max(2, -exact)


def test_an_empty_control_region_gets_the_conditional_test():
    samples = [Sample("s", [1, 0, 0], signal=True), Sample("b", [1, 1, 100], [Scale("k")])]
    z, root = z_and_root(TemplateModel(Spec([Channel("all", samples)], {"k": Free()})), [3, 0, 0])
    assert abs(z - stats.norm.isf(102.0**-3)) < 4 * z.error < 0.1
    assert root == pytest.approx(math.sqrt(6 * math.log(102)), abs=1e-3)


def test_errors_are_honest_over_seeds():
    case = TwoBins("table", 1)
    counts = case.counts_near(4.0)
    ends, zs = case.z(counts)[1], [z_and_root(case.model, counts, seed)[0] for seed in range(60)]
    pulls = np.array([(z - ends[1]) / z.error for z in zs])
    assert abs(pulls.mean()) < 0.5
    assert 0.7 < pulls.std() < 1.3


def test_a_remote_excess_is_within_its_error_of_the_exact_sum():
    """With equal ratios of signal to known background, the likelihood ratio rises with the total count."""
    z, root = z_and_root(rp.CountingModel([1.0, 3.0], [4.0, 12.0]), [30, 90])
    assert root == pytest.approx(math.sqrt(2 * (120 * math.log(120 / 16) - 104)))
    assert abs(z - stats.norm.isf(stats.poisson.sf(119, 16))) < 4 * z.error < 0.8


def runaway(signal, spread):
    """Twelve variations raise a small sample of the first bin on both sides, and scale the second bin."""
    names = [f"t{k}" for k in range(12)]
    small = Sample("small", [0.1, 0], [LogNormal(name, 5.0, 5.0) for name in names])
    factors = [LogNormal(name, math.exp(spread / 12**0.5), math.exp(-spread / 12**0.5)) for name in names]
    samples = [Sample("s", signal, signal=True), Sample("b", [5, 0]), Sample("c", [0, 40], factors), small]
    return TemplateModel(Spec([Channel("all", samples)], dict.fromkeys(names, Normal())))


def test_an_excess_in_a_bin_whose_priors_run_away_is_no_evidence():
    z, root = z_and_root(runaway([1, 0], 0.0), [25, 40])
    assert root > 1
    assert z < 0.5


def test_nuisances_that_run_away_in_one_bin_still_vary_in_another():
    """With enough events in the first bin to leave them free, the test is that of the second bin's count."""
    t = np.linspace(-9, 9, 2001)
    tail = stats.poisson.sf(74, 40 * np.exp(0.05 * t)) @ special.softmax(-t * t / 2)
    z = z_and_root(runaway([0, 1], 0.05), [30, 75])[0]
    assert abs(z - stats.norm.isf(tail)) < 4 * z.error < 0.2


def test_an_abcd_estimate_with_two_empty_regions():
    """The toys keep the number of events in A and B. The statistic is that of a 2 × 2 table."""
    scales = {"A": Formula("/", (Formula("*", ("b", "c")), "d")), "B": "b", "C": "c", "D": "d"}
    channels = [
        Channel(name, [Sample("s", [1.0 * (name == "A")], signal=True), Sample("b", [1], [Scale(scale)])])
        for name, scale in scales.items()
    ]
    z, root = z_and_root(TemplateModel(Spec(channels, dict.fromkeys("bcd", Free()))), [12, 0, 0, 12])
    a, c, d = np.ogrid[:13, :60, :60]
    cells, margins = (a, 12 - a, c, d), (12 + 0 * a, c + d, a + c, 12 - a + d)
    own, shared, whole = (sum(special.xlogy(n, n) for n in ns) for ns in (cells, margins, [12 + c + d]))
    passes = (2 * (own - shared + whole) > (0.999 * root) ** 2) & (a * d > (12 - a) * c)
    chances = stats.binom.pmf(a, 12, 0.5) * stats.poisson.pmf(c, 6) * stats.poisson.pmf(d, 6)
    assert abs(z - stats.norm.isf((chances * passes).sum())) < 4 * z.error < 0.2


def test_a_free_normalisation_that_absorbs_the_excess_does_not_raise_z():
    """A variation lowers the background on both sides, which raises Z the more, the larger the background.

    It stays at zero in the fits of an excess, where the normalisation is the root of a quadratic.
    """
    counts, scale, width = (160, 400), Scale("k"), 0.5
    search = [Sample("s", [1], signal=True), Sample("known", [100])]
    search.append(Sample("b", [5], [scale, LogNormal("dip", 0.1, 0.1)]))
    control = [Sample("b", [400], [scale, LogNormal("ratio", math.exp(width), math.exp(-width))])]
    priors = {"k": Free(), "dip": Normal(), "ratio": Normal()}
    model = TemplateModel(Spec([Channel("SR", search), Channel("CR", control)], priors))
    t, logs = np.linspace(-6, 6, 241), np.linspace(2, 11, 150)
    n, m = np.arange(100, 300)[:, None], np.exp(logs)

    def null_fit(n, m):
        whole = 5 + 400 * np.exp(width * t)
        linear = 5 * (n + m) - 100 * whole
        k = (linear + np.sqrt(linear**2 + 2000 * whole * m)) / (10 * whole)
        values = special.kl_div(n, 100 + 5 * k) + special.kl_div(m, k * (whole - 5)) + t * t / 2
        return np.sqrt(2 * values.min(axis=-1)), k.flat[values.argmin()]

    exact_root, pulled = null_fit(*counts)
    passes = np.array([null_fit(own, m[:, None])[0] > 0.999 * exact_root for own in n]) & (n > 100 + m / 80)
    rows = np.where(np.equal(model.nuisance_names, "dip"), t[:, None], model.central_nuisances())
    dipped = model.yields(rows)[1][:, 0] - 100

    def exact(k):
        of_n = stats.poisson.pmf(n, 100 + k * dipped) @ special.softmax(-t * t / 2)
        # The control count's own scatter is slight beside that of its ratio.
        of_m = special.softmax(-((logs - math.log(400 * k)) ** 2) / (2 * (width**2 + 1 / (400 * k))))
        return stats.norm.isf(of_n @ passes @ of_m)

    z, root = z_and_root(model, counts)
    assert root == pytest.approx(exact_root, abs=0.01)
    assert abs(z - exact(1.0)) < 4 * z.error < exact(pulled) - z
