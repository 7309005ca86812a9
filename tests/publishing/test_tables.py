"""The model-independent table's numbers, and both tables in every format."""

import csv
import html
import io
import json
import math
import re
import shutil
import subprocess
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import integrate, optimize, special, stats

import refprior as rp
from refprior.paper.cells import Band, Column, Measured, for_files
from refprior.paper.luminosity import parse_luminosity

ROW = {"region": ["SR"], "observed": [7], "background": [3.3], "background_error": [0.9]}
BACKGROUND = stats.gamma((3.3 / 0.9) ** 2, scale=0.9**2 / 3.3)
COUNTS = stats.nbinom((3.3 / 0.9) ** 2, 1 / (1 + 0.9**2 / 3.3))


def oracle_limit(count, efficiency_error=0.0, beyond=0.05):
    """P(s > t) = E[Q(n + ½, εt + b)] / E[Q(n + ½, b)], by Gauss quadrature over both gamma priors."""

    def rule(mean, sd):
        if not sd:
            return np.array([mean]), np.ones(1)
        prior = stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)
        nodes = np.linspace(*prior.ppf([1e-12, 1 - 1e-12]), 201)
        return nodes, prior.pdf(nodes) / prior.pdf(nodes).sum()

    (b, b_weights), (e, e_weights) = rule(3.3, 0.9), rule(1.0, efficiency_error)

    def tail(t):
        return e_weights @ special.gammaincc(count + 0.5, e[:, None] * t + b) @ b_weights

    return optimize.brentq(lambda t: tail(t) / tail(0) - beyond, 0, 100)


def test_the_figures_against_quadrature():
    figures = rp.model_independent_table(ROW, luminosity="139+-10%/fb")["SR"].figures
    assert figures["upper_limit"] == pytest.approx(oracle_limit(7), rel=1e-6)
    assert figures["visible_cross_section"] == pytest.approx(oracle_limit(7, 0.1) / 139, rel=1e-6)
    bands = [oracle_limit(n) for n in COUNTS.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]))]
    assert list(figures["expected_limits"]) == pytest.approx(bands, rel=1e-6)
    p = integrate.quad(lambda b: stats.poisson.sf(6, b) * BACKGROUND.pdf(b), 0, 30)[0]
    assert (figures["p_value"], figures["z_pp"]) == pytest.approx((p, stats.norm.isf(p)), rel=1e-6)


def test_a_p_value_that_underflows_is_not_exactly_zero():
    assert "0(1)e-300" in str(rp.model_independent_table({"observed": [3000], "background": [1]}))


def test_a_signal_column_does_not_turn_events_into_a_strength():
    table = rp.model_independent_table({**ROW, "signal": [5.0], "signal_error": [2.0]})
    assert table["SR"].upper_limit == pytest.approx(oracle_limit(7), rel=1e-6)
    assert "signal yields given are not used" in " ".join(str(table).split())


@pytest.mark.parametrize(
    "text", ["139/fb", "139 fb^-1", "139fb-1", "139 ifb", "139 fb⁻¹", "139 / FB", "139 fb^{-1}", "1.39e2/fb"]
)
def test_spellings_of_the_luminosity(text):
    assert parse_luminosity(text) == (139, 0, "fb")


@pytest.mark.parametrize("text", ["200+-4/pb", "200/pb +- 2%", "(200 ± 4) pb^-1", "200/pb+-4/pb"])
def test_the_luminosity_with_an_error(text):
    assert parse_luminosity(text) == (200, 4, "pb")


@pytest.mark.parametrize(
    "text", ["139", "139 fb", "0/fb", "-1/fb", "139/fb+-2/pb", "1+-2/fb", "nan/fb", "9+2-1/fb"]
)
def test_a_doubtful_luminosity_is_refused(text):
    with pytest.raises(rp.InputError, match="luminosity"):
        parse_luminosity(text)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (rp.Estimate(9.5349, 1e-9), "9.53"),
        (rp.Estimate(9.9996, 1e-9), "10.0"),
        (rp.Estimate(0.9534, 0.0048), "0.953(5)"),
        (rp.Estimate(0.9534, 0.021), "0.95(2)"),
        (rp.Estimate(12345.6, 1e-6), "12346"),
        (rp.Estimate(12345.6, 240), "12300(200)"),
        (rp.Estimate(2.871e-7, 3e-9), "2.87(3)e-7"),
        (rp.Estimate(-math.inf), "−∞"),
        (Measured(17.1, 2.8), "17.1 ± 2.8"),
        (Measured(3.0, 1.5), "3.0 ± 1.5"),
        (Measured(5.7, math.hypot(0.5, 0.7)), "5.700 ± 0.860"),
        (Band(*map(rp.Estimate, (8.04, 11.26, 15.9))), "11.3 +4.6 −3.2"),
        (125.25, "125.25"),
        (1e-9, "1e-9"),
        (rp.Estimate(0.0), "0"),
        (Measured(1e9, 1e5), "1000000000 ± 100000"),
    ],
)
def test_rounding(cell, text):
    assert Column("", "", [cell]).written()[0].text() == text


@settings(max_examples=300)
@given(st.floats(-12, 12), st.floats(-9, 0.5), st.sampled_from([-1, 1]))
def test_no_digit_is_finer_than_the_error_unless_the_error_is_shown(size, precision, sign):
    value = rp.Estimate(sign * 10**size, 10 ** (size + precision))
    digits, bracket, power = re.fullmatch(
        r"(-?[\d.]+)(?:\((\d+)\))?(?:e(-?\d+))?",
        Column("", "", [value]).written()[0].text().replace("−", "-"),
    ).groups()
    shown = Decimal(f"{digits}e{power or 0}")
    unit = 10.0 ** shown.as_tuple().exponent
    if bracket:
        assert len(bracket.rstrip("0")) == 1
        assert 0.6 * value.error <= int(bracket) * unit <= 3.4 * value.error
    else:
        assert value.error <= 0.3001 * unit
    assert abs(float(shown) - value) <= 0.5001 * max(unit, value.error)
    stored, error = for_files(value)
    assert abs(stored - value) <= 1.05 * error and error >= 0.95 * value.error


def test_csv_holds_numbers_and_no_formula(regions, nasty):
    rows = list(csv.DictReader(io.StringIO(rp.table_text(regions, "csv"))))
    assert [row["region"] for row in rows] == [f"'{name}" if name[0] == "=" else name for name in nasty]
    for row, point in zip(rows, regions.points, strict=True):
        assert abs(float(row["events_limit"]) - point.upper_limit) <= float(row["events_limit_error"])
        assert float(row["z_pp"]) == pytest.approx(point.figures["z_pp"], rel=1e-5)
        assert float(row["visible_cross_section_fb"]) == pytest.approx(point.upper_limit / 139, rel=0.01)
    assert "'-" not in rp.table_text(regions, "csv")


def test_markdown_shows_names_as_text(regions, nasty):
    page = MarkdownIt("commonmark").enable("table").render(rp.table_text(regions, "markdown"))
    firsts = re.findall(r"<tr>\s*<td[^>]*>(.*?)</td>", page)
    assert [html.unescape(cell) for cell in firsts] == nasty
    assert not any("<" in cell for cell in firsts)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_latex_compiles_and_prints_the_names(regions, line, plane, unordered, tmp_path):
    everything = "".join(map(chr, [*range(1, 0x250), *range(0x391, 0x3CA), 0x202E, 0x4E2D, 0x1F600]))
    long = replace(
        regions, points=tuple(replace(regions.points[0], name=everything[k::45]) for k in range(45))
    )
    for number, result in enumerate((regions, line, plane, unordered, long)):
        rp.write_table(result, tmp_path / f"t{number}.tex")
    body = "".join(rf"\input{{t{number}}}\clearpage" for number in range(5))
    preamble = r"\documentclass{article}\usepackage{longtable}\pdfpagewidth=60cm"
    (tmp_path / "main.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stdout[-1500:]
    text = "".join(subprocess.check_output(["pdftotext", "main.pdf", "-"], cwd=tmp_path).decode().split())
    for name in ('<script>alert("x")</script>', r"\input{other}$x", "50%a", "=HYPERLINK(1+1)", "[1]a|b*c*"):
        assert name in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_wide_latex_table_is_split_to_fit_the_page(line, tmp_path):
    def rough(point):
        bands = [rp.Estimate(limit / 10, limit / 500) for limit in point.expected_limits]
        return replace(point, figures={**point.figures, "expected_limits": bands})

    text = rp.table_text(replace(line, points=(*map(rough, line.points[:4]), line.points[4])), "latex")
    printed = "\n".join(row for row in text.splitlines() if not row.startswith("%"))
    assert printed.count(r"\begin{table}") == 2 and "script>" not in printed.replace("$", "")
    assert all(printed.count(title) == 1 for title in ("Observed &", r"$\sigma$ theory", "& Expected Z"))
    # In a plain box, a table that is too wide is reported.
    body = printed.replace(r"\makebox[\linewidth]", r"\mbox")
    (tmp_path / "main.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main"]
    assert b"Overfull" not in subprocess.check_output(command, cwd=tmp_path, timeout=100)


def test_a_scan_s_table(line):
    rows = list(csv.DictReader(io.StringIO(rp.table_text(line, "csv"))))
    assert [float(row["mass"]) for row in rows] == [300, 450, 600, 750, 900]
    assert float(rows[1]["cross_section_limit_fb"]) == pytest.approx(
        line.points[1].upper_limit / 0.45, rel=1e-5
    )
    assert float(rows[1]["expected_limit_plus2"]) == pytest.approx(
        line.points[1].expected_limits[4], rel=1e-5
    )
    assert rows[4]["upper_limit"] == "" and "script" in rows[4]["failure"]
    assert "failed" in rp.table_text(line)


def test_the_command(run, regions_file, regions):
    command = f"table {regions_file} --luminosity 139+-1.7%/fb"
    assert run(command).stdout == f"{regions}\n"
    run(command, "--output", "table.tex")
    assert Path("table.tex").read_text() == run(command, "--format", "latex").stdout
    found = json.loads(run(command, "--json").stdout, parse_constant=pytest.fail)
    assert found["regions"][0]["upper_limit"] == regions.points[0].upper_limit
    assert found["regions"][1]["z_pp"] == "-inf"
    # A flat prior adds half an event to Method 1's.
    assert (
        f" {oracle_limit(7.5, beyond=0.1):.2f} "
        in run("table -n 7 -b 3.3+-0.9 --credibility 0.9 --prior flat").stdout
    )


def test_a_failed_region_leaves_the_others(run):
    Path("t.csv").write_text("region,observed,background\nA,3,1\nB,2e13,1\n")
    result = run("table t.csv --format csv", code=2)
    first, second = csv.DictReader(io.StringIO(result.stdout))
    assert float(first["events_limit"]) > 0 and "not supported" in second["failure"]


def test_refusals(run, line, line_folder, regions_file):
    assert "its own settings" in run(f"table {line_folder} --prior flat", code=2).stderr
    assert "is the input" in run(f"table {regions_file} --output {regions_file}", code=2).stderr
    assert "needs one unit" in run(f"table {regions_file} --luminosity 139", code=2).stderr
    assert "| Point |" in run(f"table {line_folder}/scan.json --format markdown", code=1).stdout
    Path("blind.csv").write_text("background\n1\n")
    assert "observed" in run("table blind.csv", code=2).stderr
