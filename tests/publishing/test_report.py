"""The HTML report: what it says, and that a browser finds only text and pictures in it."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

import refprior as rp
from refprior.paper.methods import methods_of

EXAMPLES = Path(__file__).parents[2] / "examples"
TAGS = "html head meta link title style body header nav a main section div h1 h2 h3 p dl dt dd ul li figure "
TAGS += "img figcaption table thead tbody tr th td details summary"


class Page(HTMLParser):
    """The text of a page that is checked to hold no foreign element and no address."""

    def __init__(self, source):
        super().__init__()
        self.text, self.pictures = "", 0
        self.feed(source.read_text(encoding="utf-8") if isinstance(source, Path) else source)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS.split()
        self.pictures += tag == "img"
        for name, value in attributes:
            assert not name.startswith("on")
            assert name not in ("src", "href") or value.startswith(("data:", "#"))

    def handle_data(self, data):
        self.text += data


def test_a_search(run):
    Path("in.csv").write_text("observed,background,background_error,signal,signal_error\n10,1,0.2,1,0.2\n")
    run("report in.csv --title", "<b>Ours</b>")
    page = Page(Path("report.html"))
    digest = hashlib.sha256(Path("in.csv").read_bytes()).hexdigest()
    for words in (
        "<b>Ours</b>",
        "17.3461",
        "no discovery claim",
        "1 ± 0.2",
        digest,
        "numba",
        "Rev. D 82, 034002",
        "and the p-value behind Z_PP is below 2.8e-07",
        "The asymptotic significance (Z_profile)",
    ):
        assert words in page.text
    assert "Method 1" in page.text and "without Monte Carlo" in page.text and "Hamiltonian" not in page.text
    assert page.pictures == 1 and str(Path.cwd()) not in page.text


def test_the_methods_follow_the_choices(run):
    run("report -n 10 -b 1 --prior uniform:0,30 --rule calibrated --credibility 0.9")
    text = Page(Path("report.html")).text
    for words in (
        "chosen by the analyst (uniform:0,30)",
        "no nuisance parameters",
        "90% quantile",
        "so large a BRC",
    ):
        assert words in text
    assert "Method 1" not in text and "Ref. [1]" not in text


def test_a_datacard(run):
    rows = ["bin SR CR", "observation 6 20", "bin SR SR CR", "process s b b", "process 0 1 1", "rate 2 5 20"]
    Path("card.txt").write_text("\n".join(["imax 2", *rows, "lumi lnN 1.1 - -", "k rateParam * b 1 [0,9]"]))
    run("report card.txt --prior flat --tolerance 0.03")
    page = Page(Path("report.html"))
    for words in (
        "Hamiltonian Monte Carlo",
        "R-hat",
        "flat, from 0 to 9",
        "k has a flat prior",
        "profile loss",
    ):
        assert words in page.text
    assert page.pictures == 5 and "1/√k" not in page.text


def test_an_unbinned_model_has_its_fit(run):
    run(f"report {EXAMPLES / 'peak.toml'} --tolerance 0.03")
    page = Page(Path("report.html"))
    assert page.pictures == 5 and "Impacts on the strength" in page.text and "nan" not in page.text.split()


def test_toys_given_the_control_channels(run):
    rows = ["bin SR CR", "observation 6 20", "bin SR SR CR", "process s b b", "process 0 1 1", "rate 2 5 20"]
    Path("card.txt").write_text("\n".join(["imax 2", *rows, "k rateParam * b 1 [0,9]"]))
    measurement = rp.load("card.txt", control_channels=["CR"])
    scan = rp.scan(
        lambda m: measurement, values={"m": [1]}, expected=True, toys=20, tolerance=0.03, workers=1
    )
    assert "given the control channels alone" in methods_of(scan) and "prior 1/√k" in methods_of(scan)


def test_each_region(run, regions_file, nasty):
    run(f"report {regions_file} --each")
    text = Page(Path("report.html")).text
    assert all(name in text for name in nasty)
    assert "Discovery" in text and "are local" in text


def test_searches_from_python(tmp_path):
    model = rp.CountingModel(1, rp.Gamma(2, 0.5))
    searches = {"<i>low</i>": rp.search(model, 1, "method2"), "high": rp.search(model, 9, "method2")}
    rp.write_report(searches, tmp_path / "r.html", inputs=[EXAMPLES / "peak.toml"])
    text = Page(tmp_path / "r.html").text
    assert all(words in text for words in ("<i>low</i>", "Method 2", "peak.toml", "Largest local Z_PP: high"))
    with pytest.raises(rp.InputError, match="differ in their prior"):
        rp.write_report(searches | {"other": rp.search(model, 1)}, tmp_path / "r.html")
    with pytest.raises(rp.InputError, match="no report on a Posterior"):
        rp.write_report(rp.posterior(model, 1), tmp_path / "r.html")


def test_a_stored_scan(run, line, line_folder, nasty):
    assert "mass=900" in run(f"report {line_folder}", code=1).stderr
    page = Page(Path("report.html"))
    for words in ("1 of 5 points failed", nasty[0], line.findings["exclusion"]["summary"], methods_of(line)):
        assert words in page.text
    assert page.pictures == 2
    assert "A strength of 1 is the theory's cross section" in methods_of(line)


@pytest.mark.parametrize(
    ("options", "words", "not_said"),
    [
        ({}, "An upper limit is the 95% quantile", "Expected limits"),
        (
            {"expected": True},
            "drawn from their priors. These experiments were summed exactly",
            "significance",
        ),
        ({"expected": True, "ensemble": "postfit"}, "background-only posterior", "their priors"),
        (
            {"expected": True, "ensemble": "fixed", "toys": 50},
            "central values. These experiments were simulated",
            "summed",
        ),
        ({"significance": True, "prior": "flat"}, "p-value of the count", "reference prior"),
    ],
)
def test_a_scan_s_methods(options, words, not_said):
    scan = rp.scan(
        lambda m: rp.CountingModel(m, rp.Gamma(2, 1)), values={"m": [1]}, observed=3, workers=1, **options
    )
    assert words in methods_of(scan) and not_said not in methods_of(scan)


def test_the_methods_neither_list_every_point_nor_draw_absent_nuisances():
    scan = rp.scan(
        lambda m: rp.CountingModel(m, 2.0),
        values={"m": [1, 2, 3]},
        observed=3,
        expected=True,
        significance=True,
        workers=1,
    )
    points = [
        replace(p, figures={**p.figures, "statistic": f"the likelihood ratio of theta = 2.{i} to the null"})
        for i, p in enumerate(scan.points)
    ]
    text = methods_of(replace(scan, points=tuple(points)))
    assert text.count("ratio of") == 1 and "a value of theta set at each point to the null" in text
    assert "over background-only experiments." in text and "drawn" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium is on PATH")
def test_in_a_browser(plane, nasty, tmp_path):
    rp.write_report(plane, tmp_path / "r.html", title=nasty[0])
    # A copy that may run one script, which measures the page as the browser laid it out.
    probe = """<script>onload = () => document.title = JSON.stringify([
        [...document.images].map(image => image.naturalWidth > 100), document.scripts.length,
        document.documentElement.scrollWidth <= innerWidth,
        performance.getEntriesByType("resource").length])</script>"""
    source = (tmp_path / "r.html").read_text(encoding="utf-8")
    source = source.replace("default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';")
    (tmp_path / "probe.html").write_text(source + probe, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --window-size=700,900 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    assert "<title>[[true,true],1,true,0]</title>" in dom
    assert nasty[1] in Page(dom.split("<script>onload")[0]).text
