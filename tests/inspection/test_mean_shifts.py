"""A result says when averaging over its nuisances matters, and CLs can stand beside it."""

import csv
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from scipy import optimize, stats

import refprior as rp
from refprior.cli import main
from refprior.display.findings import details_of
from refprior.models.inspection.means import mean_shift
from refprior.models.inspection.variations import template_rates
from refprior.models.priors import Normal
from refprior.models.template.spec import Channel, LogNormal, Morph, Sample, Shift, Spec
from refprior.numerics.estimate import Estimate
from refprior.paper import plots
from refprior.paper.hepdata.submission import submission_files
from refprior.paper.tables import table_text
from refprior.studies.expectations import ExpectedLimits
from refprior.studies.limits import limits_of


def one_bin(signal, background, events=(4.0, 20.0)):
    samples = [Sample("s", [events[0]], signal, signal=True), Sample("b", [events[1]], background)]
    return rp.TemplateModel(
        Spec([Channel("SR", samples)], {m.parameter: Normal() for m in signal + background})
    )


def with_signal_varied(up, down, size=1.0):
    signal = [Morph(f"jer{k}", [up * size], [down * size]) for k in range(6)]
    return one_bin(signal, [LogNormal("lumi", 1.05, 1 / 1.05)], (4.0 * size, 20.0))


@pytest.mark.parametrize(
    ("modifiers", "mean", "named"),
    [
        ([LogNormal("wide", 2, 1 / 2), Shift("even", [2.0])], 20 * math.exp(math.log(2) ** 2 / 2), ["wide"]),
        ([Morph("kink", [26.0], [26.0], width=1e-6)], 20 + 6 * math.sqrt(2 / math.pi), ["kink"]),
        ([Shift("floor", [30.0])], 20 * stats.norm.cdf(2 / 3) + 30 * stats.norm.pdf(2 / 3), ["floor"]),
    ],
)
def test_the_prior_means_are_the_analytic_ones(modifiers, mean, named):
    shift = mean_shift(template_rates(one_bin([], modifiers)), 1.0, str)
    (moved,) = shift.yields
    assert (moved.part, moved.nominal, shift.nuisances) == ("background", 20, named)
    assert abs(moved.mean - mean) < 3 * moved.mean.error < 0.25 * (mean - 20)


def test_a_shift_is_judged_by_what_the_count_resolves():
    def shift(events, modifier):
        return mean_shift(template_rates(one_bin([], [modifier], (1.0, events))), 1.0, str)

    assert shift(20.0, LogNormal("n", 1.3, 1 / 1.3)) is None
    assert shift(2000.0, LogNormal("n", 1.3, 1 / 1.3)) is not None
    assert shift(1e12, Shift("n", [1e11])) is None


def test_only_a_limit_that_differs_from_cls_has_the_note():
    notes = rp.posterior(with_signal_varied(5, 5), 20, tolerance=0.02).notes
    found = details_of(pickle.loads(pickle.dumps(notes)))["mean_shift"]
    assert found["direction"] == "lower" and found["yields"][0]["part"] == "signal"
    assert all(name.startswith("jer") for name in found["parameters"])
    assert "(same-side)" in found["summary"] and found["summary"] in notes
    assert not rp.posterior(with_signal_varied(4.2, 3.8), 20, tolerance=0.02).notes


@pytest.mark.parametrize(
    ("point", "direction", "cls"),
    [("650_131_1", "lower", 1.68), ("850_180_50", "higher", 0.95), ("1400_950_60", None, 0.79)],
)
def test_published_points(public_data, point, direction, cls):
    folder = public_data / "pyhf" / "atlas_sbottom_regionA"
    files = [str(folder / "BkgOnly.json"), "--patch", str(folder / f"patch.sbottom_{point}.json")]
    result = json.loads(
        CliRunner().invoke(main, ["limit", *files, "--cls", "--json", "--tolerance=0.03"]).stdout
    )
    assert result["cls_limit"] == pytest.approx(cls, abs=0.005)
    assert result.get("mean_shift", {}).get("direction") == direction


def test_cls_of_a_known_background_follows_the_asymptotic_formula():
    def root(count, signal):
        best = max(count, 20)
        return math.sqrt(2 * (stats.poisson.logpmf(count, best) - stats.poisson.logpmf(count, 20 + signal)))

    def cls(signal):
        return stats.norm.sf(root(23, signal)) / stats.norm.cdf(root(20, signal) - root(23, signal))

    line = "limit -n 23 -b 20 --cls --credibility 0.9 --json"
    result = json.loads(CliRunner().invoke(main, line).stdout)
    assert result["cls_limit"] == pytest.approx(optimize.brentq(lambda s: cls(s) - 0.1, 4, 40), rel=1e-5)
    assert root(20, result["cls_expected_limits"][2]) == pytest.approx(stats.norm.isf(0.05), rel=1e-5)
    (row,) = json.loads(CliRunner().invoke(main, f"{line} --each").stdout)
    assert row["cls_limit"] == result["cls_limit"]
    refused = CliRunner().invoke(main, f"{line} --blind")
    assert refused.exit_code == 2 and "blind" in refused.stderr


def test_a_scan_marks_its_points_and_gains_cls_when_it_is_resumed(tmp_path):
    def model_at(mass):
        return with_signal_varied(*((5, 5) if mass == 2 else (4.2, 3.8)), size=7 / mass**2)

    options = {"values": {"mass": [1, 2, 3]}, "observed": 20, "tolerance": 0.02, "workers": 1}
    plain = rp.scan(model_at, output=tmp_path, **options)
    assert "CLs" not in plain.findings["exclusion"]["summary"]
    rp.scan(model_at, output=tmp_path, cls=True, **options)
    scan = rp.load_scan(tmp_path)
    assert np.array_equal(scan.column("upper_limit"), plain.column("upper_limit"))
    first, marked, _ = scan.points
    assert marked.upper_limit < 1 < marked.figures["cls_limit"]
    ends = {curve: ranges[0]["high"] for curve, ranges in scan.findings["exclusion"]["ranges"].items()}
    assert 1 < ends["cls_observed"] < 2 < ends["observed"]

    report = scan.report()
    assert ["†" in row[1] for row in report.rows] == [False, True, False]
    assert sum("jer" in note for note in report.notes) == 1
    assert any("CLs disagrees" in note and marked.name in note for note in report.notes)
    for text in (Path(tmp_path, "scan.csv").read_text(encoding="utf-8"), table_text(scan, "csv")):
        rows = list(csv.DictReader(text.splitlines()))
        assert [bool(row["mean_shift"]) for row in rows] == [False, True, False]
        assert float(rows[0]["cls_limit"]) == pytest.approx(first.figures["cls_limit"], rel=1e-4)
    assert table_text(scan, "latex").count(r"$\dagger$") == 2

    record = yaml.safe_load(submission_files(scan, {})["cls_limits_on_the_signal_strength.yaml"])
    assert len(record["dependent_variables"]) == 6
    assert [q["name"] for q in record["dependent_variables"][0]["qualifiers"]] == ["CL", "Method"]

    theory = rp.with_theory(scan, rp.Theory(lambda mass: 3.0, "theory", "pb"))
    lines = {
        (line.get_color(), line.get_marker(), line.get_ls()): line for line in plots.limits(theory).lines
    }
    assert lines["#832db6", "None", "-"].get_ydata() == pytest.approx(3 * scan.column("cls_limit"))
    assert [list(line.get_xdata()) for (_, marker, _), line in lines.items() if marker == "D"] == [[2]]

    whole = json.loads((tmp_path / "scan.json").read_text(encoding="utf-8"))
    del whole["points"][0]["cls_expected_limits"]
    (tmp_path / "scan.json").write_text(json.dumps(whole), encoding="utf-8")
    with pytest.raises(rp.InputError, match="cls_expected_limits"):
        rp.load_scan(tmp_path)


def test_a_blind_window_leaves_only_the_expected_limits(monkeypatch):
    bands = ExpectedLimits((Estimate(1.0),) * 5, 0.95, "prior", 10, ())
    monkeypatch.setattr("refprior.studies.expectations.expected_limits", lambda *_, **__: bands)
    model, events = rp.load(Path(__file__).parents[2] / "examples" / "peak.toml", blind_window=(120, 130))
    limits = limits_of(model, events, "flat", 0.95, {"blind": False}, tolerance=0.05)
    assert (limits.observed, limits.expected) == (None, bands)
    with pytest.raises(rp.InputError, match="blind"):
        limits_of(model, events, "flat", 0.95, None, cls=True)


@pytest.mark.parametrize(("error", "observed", "noted"), [(1.2, 0, False), (1.2, 40, False), (4.0, 0, True)])
def test_a_limit_that_rests_on_a_plateau_says_so(error, observed, noted):
    model = one_bin([LogNormal("efficiency", error, 1 / error)], [])
    notes = rp.posterior(model, observed, "flat", tolerance=0.03).notes
    assert any("levels off" in note for note in notes) == noted


def test_asimov_data_are_never_presented_as_observed(write):
    table = write("t.csv", "observed,background,m100,m200\n3,2,9,1\n")
    scan = rp.scan(table, signals="m*", asimov=0, cls=True, workers=1)
    legend = plots.limits(scan).get_legend()
    texts = [text.get_text() for text in (legend.get_title(), *legend.get_texts())]
    assert "Asimov data" in texts[0] and "bserved" not in "".join(texts)
    assert "Asimov data" in scan.report().title and "Asimov data" in scan.findings["exclusion"]["summary"]
    files = submission_files(scan, {})
    assert all(b"not real" in text or b"not for real" in text for text in files.values())
    assert (
        rp.posterior(*rp.load(table, columns={"signal": "m100"}, asimov=0))
        .plot()
        .axes[0]
        .texts[0]
        .get_text()
        .startswith("Not real")
    )
