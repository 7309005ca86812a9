"""Every command gives its result for each parameter of interest."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import refprior as rp

APART = "-n 30,4 -b 20,3 -s 5,2 --scale *1/signal=a --scale *2/signal=b"
SIGNED = "-n 80 -b 100 -s 10 --range r=-inf,inf"


def test_strengths_on_separate_bins_have_their_separate_limits(value, run, write):
    found = value(f"limit {APART}")["pois"]
    for name, alone in (("a", "-n 30 -b 20 -s 5"), ("b", "-n 4 -b 3 -s 2")):
        assert found[name]["parameter"] == name
        assert "lower_limit" not in found[name]
        assert found[name]["upper_limit"] == pytest.approx(
            value(f"limit {alone}")["upper_limit"], abs=4 * found[name]["upper_limit_error"]
        )
    assert run(f"interval {APART} --kind central --plot all.png").stdout.splitlines()[1].split() == ["a", "b"]
    assert Path("all.png").exists()
    assert "name it p_{parameter}.png" in run(f"prior {APART} --plot p.png", code=2).stderr


def test_a_signed_strength_has_two_limits_and_two_bands(value):
    """The expected count has the posterior Gamma(n + ½)."""

    def limit(count, level):
        return (stats.gamma(count + 0.5).ppf(level) - 100) / 10

    found = value(f"limit {SIGNED} --expected --toys 24 --workers 1")
    assert found["parameter"] == "r"
    assert [found["lower_limit"], found["upper_limit"]] == pytest.approx(limit(80, [0.025, 0.975]), rel=1e-3)
    counts = stats.poisson(100).ppf(stats.norm.cdf([-1, 0, 1]))
    for key, level in (("expected_lower_limits", 0.025), ("expected_limits", 0.975)):
        misses = np.array(found[key][1:4]) - limit(counts, level)
        assert (np.abs(misses) < 4 * np.array(found[f"{key}_error"][1:4])).all()


def test_two_sided_limits_miss_on_both_sides(value):
    found = value(f"coverage {SIGNED} --strength -2 --credibility 0.2 --toys 40 --workers 1")
    counts = np.arange(200)
    exact = stats.poisson(80).pmf(counts) @ (np.abs(stats.gamma(counts + 0.5).cdf(80) - 0.5) < 0.1)
    assert found["coverage"][0] == pytest.approx(exact, abs=3 * found["coverage_error"][0])
    assert found["coverage_error"][0] < 0.06


def test_a_coupling_is_never_called_a_strength(run):
    for command in ("inspect", "limit", "prior"):
        text = run(f"{command} -n 5 -b 3+-1 -s 2 --scale signal=c^2").stdout
        assert "strength" not in text.lower()
        assert "c = 1" in text or text.startswith("c: ")


def test_a_scan_keeps_each_parameter_and_both_sides(value, run, write):
    write("grid.csv", "region,observed,background,signal_m1,signal_m2\nA,80,100,10,20\nB,4,3,2,1\n")
    options = "--scale A/signal=a --scale B/signal=b --range a=-inf,inf --tolerance 0.02 --workers 1"
    points = value(f"scan grid.csv --signals signal_m* {options} --output out")["points"]
    ends = stats.gamma(80.5).ppf([0.025, 0.975]) - 100
    for point, signal in zip(points, (10, 20), strict=True):
        own = point["pois"]["a"]
        assert [own["lower_limit"], own["upper_limit"]] == pytest.approx(ends / signal, abs=0.5 / signal)
    stored = rp.load_scan("out")
    assert stored.parameters == ("a", "b")
    assert list(stored.of("a").column("lower_limit")) == [p["pois"]["a"]["lower_limit"] for p in points]
    assert "exclusion" in stored.of("b").findings
    assert "exclusion" not in stored.of("a").findings
    assert run("table out --poi a").stdout.startswith("95% two-sided limits on a")
    assert "choose one with --poi" in run("plot out", code=2).stderr
    with pytest.raises(rp.InputError, match="one plain strength"):
        rp.with_theory(stored.of("b"), rp.Theory(lambda m: 1.0, "1pb", "pb"))


def test_strengths_on_separate_bins_are_uncorrelated(value, run):
    found = value(f"joint {APART} --pair b,a --credibility 0.9 --tolerance 0.02")
    assert abs(found["correlations"][0][1]) < 4 * found["correlations_error"][0][1]
    ((pair, (region,)),) = [(own["names"], own["regions"]) for own in found["pairs"]]
    assert (pair, region["credibility"]) == (["b", "a"], 0.9)
    assert "two parameters of interest" in run(f"joint {SIGNED}", code=2).stderr


def test_every_parameter_of_interest_heads_the_fit(run):
    examples = Path(__file__).parents[2] / "examples"
    files = examples / "couplings.txt", "--coefficients", examples / "couplings_terms.csv"
    lines = run("fit --tolerance 0.05", *files).stdout.splitlines()
    top = next(k for k, line in enumerate(lines) if line.split()[:2] == ["Parameter", "Posterior"])
    names = [line.split()[0] for line in lines[top + 1 : lines.index("", top)]]
    assert sorted(names[:2]) == ["cHq", "cW"] and len(set(names)) == len(names)


def test_a_signed_search_far_from_the_wall_of_no_events(value):
    found = value("search -n 10257 -b 10000 -s 100 --range r=-inf,inf")
    # A normal measurement z standard deviations from the null has an expected loss of (1 + z²) / 2.
    assert [found["d1"], found["d2"]] == pytest.approx([(1 + 2.56**2) / 2] * 2, rel=0.02)
