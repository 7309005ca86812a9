import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.cli import main
from refprior.numerics.diagnostics import mean_ess

ONE_BIN = "-n 10 -b 1.0+-0.2 -s 1.0+-0.2"
EXAMPLE = Path(__file__).parents[2] / "examples" / "atlas_sbottom.csv"


# The limits come from direct convolution and quadrature.
@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (ONE_BIN, 17.34610843),
        ("--observed 10 --background 1±20% --signal 1+0.2-0.2 --prior method2", 17.34225857),
        ("-n 10 -b 1+-0.12+-0.16 -s 1+/-0.2 --prior flat", 18.94196603),
        (f"{ONE_BIN} --prior power:0", 18.94196603),
        ("-n 10 -b top=0.25 -b other=0.75", 15.33528674),
        ("-n 4,6 -b 0.25,0.75 -s 0.25,0.75", 15.33528674),
        ("-n 3 -b 0 --credibility 90%", stats.gamma(3.5).ppf(0.9)),
        ("-n 3 -b 0 --credibility 1-1e-4", stats.gamma(3.5).isf(1e-4)),
    ],
)
def test_limits_from_options(value, options, limit):
    result = value(f"limit {options}")
    assert result["upper_limit"] == pytest.approx(limit, rel=2e-8)
    assert 0 <= result["upper_limit_error"] < 1e-6 * limit


def test_a_subsidiary_count_is_a_control_region(value):
    assert value("limit -n 9 -b count:17x0.25")["upper_limit"] == pytest.approx(10.9986, abs=5e-5)


def test_a_doubtful_background_needs_a_reading(run, value):
    assert "--estimate mode" in run("limit -n 3 -b 0+-0.5", code=2).stderr
    exponential = rp.CountingModel(1, rp.Gamma(0.5, 0.5))
    limit = value("limit -n 3 -b 0+-0.5 --estimate mode")["upper_limit"]
    assert limit == pytest.approx(rp.posterior(exponential, 3).upper_limit())


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ("gamma:2+-1", stats.gamma(4, scale=0.5).pdf),
        ("exponential:2", lambda x: np.exp(-x / 2)),
        ("normal:-1+-2", lambda x: np.exp(-((x + 1) ** 2) / 8)),
        ("lognormal:2+-2", lambda x: np.exp(-((np.log(x / 2**0.5)) ** 2) / np.log(4)) / x),
        ("uniform:0,5", lambda x: x < 5),
        ("loguniform:1,5", lambda x: (x > 1) * (x < 5) / x),
        ("falling.csv", lambda x: np.maximum(10 - x, 0)),
    ],
)
def test_described_priors(value, write, prior, density):
    write("falling.csv", "strength,density\n0,10\n5,5\n10,0")
    edges = np.linspace(0, 40, 400_001)
    middles = (edges[1:] + edges[:-1]) / 2
    cdf = np.cumsum(density(middles) * stats.poisson.pmf(3, middles + 1))
    limit = value(f"limit -n 3 -b 1 --prior {prior}")["upper_limit"]
    assert limit == pytest.approx(np.interp(0.95 * cdf[-1], cdf, edges[1:]), rel=1e-7)


def test_intervals(value):
    central = value("interval -n 3 -b 0 --kind central --credibility 0.9")
    assert [*central["interval"], central["estimate"]] == pytest.approx(
        stats.gamma(3.5).ppf([0.05, 0.95, 0.5])
    )
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(1, 0.2)), 10)
    assert value(f"interval {ONE_BIN}")["interval"] == pytest.approx(list(post.interval()))
    conditional = value(f"interval {ONE_BIN} --loss conditional")
    assert conditional["interval"] == pytest.approx(list(post.interval(loss="conditional")))


def test_infinite_and_undefined_figures_are_strict_json(value):
    result = value("significance -n 3 -b 0")
    assert result["brc"] == pytest.approx(3.5)
    assert result["d1"] == result["z_hpd"] == result["z_pp"] == "inf"
    assert value("significance -n 0 -b 3")["z_hpd"] is None


def test_the_three_credibilities_of_a_search(value):
    default = value(f"search {ONE_BIN}")
    options = "--discovery-credibility 0.99 --interval-credibility 0.9 --limit-credibility 0.8"
    loose = value(f"search {ONE_BIN} {options}")
    assert (default["discovery"], loose["discovery"]) == (False, True)
    assert loose["interval"] == pytest.approx(value(f"interval {ONE_BIN} --credibility 0.9")["interval"])
    assert loose["upper_limit"] == pytest.approx(value(f"limit {ONE_BIN} --credibility 0.8")["upper_limit"])


@pytest.mark.parametrize("command", ["limit", "limit --prior method2", "interval --kind hpd", "search"])
def test_each_row_is_the_search_that_options_give(value, write, command):
    first = write("a.csv", "region,observed,background,background_error\nA,3,2,0.5\nB,0,1,0.2")
    second = write("b.yaml", "observed: 7\nbackground: 4\nsignal: 2+-0.1")
    rows = value(f"{command} {first} {second} --each")
    assert [(row["file"], row["region"]) for row in rows] == [(first, "A"), (first, "B"), (second, "bin 1")]
    for row, options in zip(rows, ["-n 3 -b 2+-0.5", "-n 0 -b 1+-0.2", "-n 7 -b 4 -s 2+-0.1"], strict=True):
        alone = value(f"{command} {options}")
        assert alone.keys() - {"diagnostics"} <= row.keys()
        for key in alone.keys() & {"upper_limit", "interval", "brc", "d2"}:
            assert row[key] == pytest.approx(alone[key], rel=1e-7)


def test_a_failed_row_does_not_lose_the_others(run, value, write):
    path = write("t.csv", "region,observed,background,signal\nheavy,4,1,1+-1.5\nfine,3,0,1")
    heavy, fine = value(f"limit {path} --each --prior flat", code=2)
    assert "improper" in heavy["error"]
    assert fine["upper_limit"] == pytest.approx(stats.gamma(4).ppf(0.95))
    assert "heavy" in run(f"limit {path} --each --prior flat", code=2).stderr


def test_many_rows_cannot_hide_a_large_excess(run, write):
    path = write("t.csv", "region,observed,background,signal\nquiet,1,1+-0.2,1\nloud,20,1+-0.2,1+-0.2")
    text = run(f"search {path} --each").stdout
    assert "large excess" in text.splitlines()[3]
    assert "loud: Large excess" in text


def test_the_published_signal_regions(value, public_data):
    rows = value("limit --each", *sorted(public_data.glob("tables/signal_regions/*.csv")))
    assert len(rows) == 114
    assert {row["region"]: row["upper_limit"] for row in rows}["EM00"] == pytest.approx(56691.5, abs=0.06)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("limit", "give a file, or a count"),
        ("limit -b 1", "give it with -n"),
        ("limit -n 1", "give it with -b"),
        ("limit -n -1 -b 1", "--observed: -1 is negative"),
        ("limit -n nan -b 1", "--observed: 'nan' is not a finite number"),
        ("limit -n 1,2 -b 1,x -s 1", "--background, bin 2: 'x'"),
        ("limit -n 1,791,624 -b 1783000 -s 1", "--observed has 3 values but --background has 1"),
        ("limit -n 1,000 -b 1,000 -s 1", "commas separate bins"),
        ("limit -n 1 -n 2 -b 1 -b 2", "--observed is given twice"),
        ("limit -n 1 -b 1 -s 0", "signal is 0"),
        ("limit -n 1 -b 1 --credibility 95", "not between 0 and 1"),
        ("limit -n 1 -b 1 --prior lambda", "neither a file nor a known prior"),
        ("limit -n 1 -b 1 --prior uniform:2,1", "rising order"),
        ("limit -n 4 -b 1 -s 1+-1.5 --prior flat", "improper"),
        ("limit -n 1 -b 1 --mass 125", "applies to a datacard"),
        ("limit -n 1 -b 1 --toys 100", "add --expected"),
        ("limit -n 1 -b 1 --each --systematic lumi=2%", "cannot be used with --each"),
        ("limit -n 1 -b 1 --systematic lumi", "NAME=SIZE"),
        ("limit -n 1 -b 1 --plot absent/p.png", "cannot write"),
        ("limit -n 1 -b 1 --plot p.txt", "must end in"),
        ("limit absent.csv", "absent.csv: no such file"),
        ("limit absent.csv -n 1", "either files or"),
        ("interval -n 1 -b 1 --kind hpd --loss marginal", "applies to intrinsic intervals"),
        ("search -n 1 -b 1 --credibility 0.9 --limit-credibility 0.8", "give one"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(run, line, message):
    result = run(line, "--json", code=2)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    "error", [rp.ComputationError("no convergence"), ZeroDivisionError("no convergence")]
)
def test_a_failed_computation_exits_with_1(run, monkeypatch, error):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.delenv("REFPRIOR_DEBUG")
    monkeypatch.setattr("refprior.inference.posteriors.Posterior.upper_limit", fail)
    result = run(f"limit {ONE_BIN}", code=1)
    assert "no convergence" in result.stderr
    assert "Traceback" not in result.stderr


def modules_after(*lines):
    script = (
        "import sys; from refprior.cli import main\n"
        f"for line in {lines!r}: main(line.split(), standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        .stderr.decode()
        .split()
    )


def test_help_and_a_plain_limit_load_only_what_they_need():
    assert "numpy" not in modules_after("--help", *(f"{name} --help" for name in main.commands))
    heavy = {"scipy.stats", "scipy.optimize", "matplotlib", "uproot", "refprior.models.template"}
    assert not heavy & modules_after(f"limit {ONE_BIN}")


def test_the_package_runs_as_a_module():
    done = subprocess.run(
        [sys.executable, "-m", "refprior", "limit", "-n", "x", "-b", "1"], capture_output=True
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_expected_limits_are_the_limits_of_the_counts_at_their_quantiles(value):
    counts = stats.poisson(6.5).ppf(stats.norm.cdf([-2, -1, 0, 1, 2]))
    limits = [value(f"limit -n {count} -b 6.5")["upper_limit"] for count in counts]
    result = value("limit -n 20 -b 6.5 --expected")
    assert result["expected_limits"] == pytest.approx(limits)
    assert result["upper_limit"] > limits[-1]


@pytest.mark.parametrize("options", ["", "--json", "--each", "--each --json"])
def test_blind_output_does_not_depend_on_the_count(run, options):
    outputs = {run(f"limit {count} -b 5+-1 --blind {options}").stdout for count in ("", "-n 2", "-n 50")}
    assert len(outputs) == 1


def test_the_calibrated_rule_can_decide_a_search(value):
    line = "search -n 20 -b 1+-0.2 -s 1+-0.2"
    plain, calibrated = value(line), value(f"{line} --rule calibrated")
    assert (plain["discovery"], calibrated["discovery"]) == (False, True)
    assert plain["p_calibrated"] == pytest.approx(stats.nbinom(25, 25 / 26).sf(19), rel=1e-4)
    assert value(f"{line} --no-calibrate")["z_calibrated"] is None


def test_a_prior_is_evaluated_saved_and_reused(value, write):
    density = value("prior -b 3 --strength 1,6 --strength 13")["density"]
    assert np.divide(density, density[0]) == pytest.approx([1, 2 / 3, 1 / 2])
    value("prior -b 1.0+-0.2 -s 1.0+-0.2 --prior method2 --save prior.json")
    assert value(f"limit {ONE_BIN} --prior prior.json")["upper_limit"] == pytest.approx(17.34225857, rel=1e-6)


def test_bayes_factors(value):
    null = stats.poisson(2).pmf(5)
    assert value("bayes-factor -n 5 -b 2 --strength 3")["bayes_factor"] == pytest.approx(
        stats.poisson(5).pmf(5) / null
    )
    for text, prior in (("3+-1", stats.gamma(9, scale=1 / 3)), ("uniform:0,4", stats.uniform(0, 4))):
        evidence = prior.expect(lambda strength: stats.poisson.pmf(5, 2 + strength))
        assert value(f"bayes-factor -n 5 -b 2 --strength {text}")["bayes_factor"] == pytest.approx(
            evidence / null
        )


def test_a_fit_saves_its_draws(value, write, card):
    result = value(f"fit {write('card.txt', card)} --draws 1000 --save-draws draws.npz")
    with np.load("draws.npz") as draws:
        for parameter in result["parameters"]:
            chains = draws[parameter["name"]]
            assert chains.ndim == 2 and chains.size >= 1000
            assert chains.mean() == pytest.approx(
                parameter["mean"], abs=5 * chains.std() / mean_ess(chains) ** 0.5
            )
    assert {parameter["name"] for parameter in result["parameters"]} == {"lumi", "rate_error"}


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("expected", "--rule intrinsic"),
        ("expected", "--discovery-credibility 0.999"),
        ("expected --strength 2", "--credibility 0.9"),
        ("coverage", "--loss conditional"),
        ("coverage --kind central", "--interval-credibility 0.9"),
        ("coverage --kind cls --strength 2", "--prior flat"),
        ("coverage --kind frequentist-search", "--rule intrinsic"),
        ("significance", "--credibility 0.9"),
    ],
)
def test_an_option_that_does_nothing_gives_a_warning(run, line, option):
    plain, given = run(f"{line} -n 3 -b 1"), run(f"{line} -n 3 -b 1 {option}")
    assert f"Warning: {option.split()[0]} has no effect" in given.stderr
    assert given.stdout == plain.stdout and "Warning" not in plain.stderr


def test_a_fit_refuses_a_look_without_a_picture(run):
    assert "add --plot" in run("fit -n 3 -b 1 --experiment Ours", code=2).stderr


def test_a_matrix_with_other_labels_is_matched_with_a_note(value, write):
    write("t.csv", "region,observed,background,signal\nlow,9,8,1\nhigh,3,4,2\n")
    for first, second, noted in (("low", "high", False), ("SR1", "SR2", True)):
        write("m.csv", f",{first},{second}\n{first},2,0.3\n{second},0.3,1\n")
        notes = value("limit t.csv --covariance m.csv --tolerance 0.05")["notes"]
        assert any("SR1 is taken for low" in note for note in notes) == noted


def test_a_picture_that_cannot_be_written_leaves_the_old_one(run, write, monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write("limit.png", "old")
    monkeypatch.setattr("os.fsync", full)
    assert "limit.png" in run("limit -n 3 -b 1 --plot limit.png", code=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
