import itertools
import json
import math
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import stats

import refprior as rp
from refprior.cli import main
from refprior.display.formats import json_text
from refprior.paper import plots
from refprior.scans.theory import Theory, with_theory

NASTY = r"_m$\frac{$"


@pytest.fixture
def line(scan_of):
    return scan_of(range(100, 700, 100), lambda m: m / 450, [NASTY], bands=True, z=lambda m: m / 300)


@pytest.fixture
def plane(scan_of):
    places = itertools.product(range(-100, 101, 20), repeat=2)
    return scan_of(
        places, lambda x, y: math.exp((math.hypot(x, y) - 60) / 60), bands=True, z=lambda x, y: x / 40
    )


@pytest.fixture(scope="module")
def fit():
    model = rp.CountingModel([1, 2], rp.Gamma([3, 40], [1, 4]), labels=[NASTY, "B"])
    return rp.fit_summary(rp.posterior(model, [0, 50]), draws=400)


def legend(axes):
    return [text.get_text() for text in (axes.get_legend().get_title(), *axes.get_legend().get_texts())]


def test_limits_show_the_cross_sections_under_the_legend(line, tmp_path):
    scan = with_theory(line, Theory(lambda m: f"{1e4 / m} +- 10%", "theory", "fb"))
    axes = plots.limits(scan, tmp_path / "limits.pdf")
    observed, _, theory = (curve.get_ydata() for curve in axes.lines)
    assert observed == pytest.approx(1e4 / 450)
    assert theory == pytest.approx(1e4 / np.arange(100, 700, 100))
    assert (axes.get_xlabel(), axes.get_ylabel()) == (NASTY, "95% upper limit on σ [fb]")
    assert legend(axes)[-1] == "Theory ±1σ"
    assert axes.transData.transform((100, 100))[1] < axes.get_legend().get_window_extent().y0
    assert (tmp_path / "limits.pdf").read_bytes().startswith(b"%PDF")


def test_the_band_is_the_ring_between_the_two_contours(plane):
    axes = plots.contours(plane, grid=False)
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    for radius, filled in ((10, False), (35, False), (50, True), (70, True), (85, False)):
        column, row = axes.transData.transform((radius, 3)).astype(int)
        assert (pixels[row, column, 2] < 200) == filled


def test_a_style_changes_nothing_global_and_outlives_the_call(line, tmp_path):
    before = dict(mpl.rcParams)
    axes = plots.limits(line, style="cms", xlabel=r"$m_\chi$", experiment="CMS Preliminary")
    axes.figure.savefig(tmp_path / "later.svg")
    assert dict(mpl.rcParams) == before
    assert "TeXGyreHeros" in (svg := (tmp_path / "later.svg").read_text()) and "DejaVu" not in svg
    assert [text.get_text() for text in axes.texts] == ["CMS", "Preliminary"]
    assert not plots.limits(line, style="CMS").texts


def test_every_available_figure_is_drawn_on_the_users_axes(line, plane, scan_of, tmp_path):
    named = scan_of(["a", "b"], lambda _: 0.5)
    kinds = [["limits", "significance"], ["contours", "map", "significance"], ["points"]]
    for scan, expected in zip((line, plane, named), kinds, strict=True):
        assert list(plots.available(scan)) == expected
        for kind in expected:
            mine, other = Figure().subplots(2)
            assert plots.draw(scan, tmp_path / "a.png", kind=kind, ax=mine, style="ATLAS") is mine
            assert mine.lines and not other.has_data()
    assert plots.available(scan_of([1, 2], lambda _: None)) == {}


def test_a_blind_plane_with_a_failure(plane):
    blind = [replace(p, figures={"expected_limits": p.expected_limits}) for p in plane.points[1:]]
    failed = replace(plane.points[0], figures={}, failure=rp.ComputationError("none"))
    texts = legend(plots.contours(replace(plane, points=(failed, *blind)), colour=True))
    assert "Observed" not in texts and {"Expected", "No result"} < set(texts)


def test_the_global_significance_is_noted(line):
    scan = replace(
        line, findings={"look_elsewhere": {"local_z": 2.0, "global_z": 1.23, "global_z_error": 0.04}}
    )
    axes = plots.significance(scan)
    assert axes.lines[0].get_ydata() == pytest.approx(np.arange(1, 7) / 3)
    assert "2.0σ local, 1.2σ global" in legend(axes)[0]


def test_impacts_are_read_on_the_upper_scale(fit, tmp_path):
    axes = plots.pulls(fit, tmp_path / "pulls.png")
    order = np.argsort(-np.abs(fit.impacts))
    assert [label.get_text() for label in axes.get_yticklabels()] == [fit.names[k] for k in order]
    assert list(axes.lines[0].get_xdata()) == [fit.pulls[k] for k in order]
    kinds = fit.up_down_impacts, fit.likelihood.impacts
    per_pull = axes.child_axes[0].get_xlim()[1] / axes.get_xlim()[1]
    assert [bar.get_width() * per_pull for bar in axes.patches] == pytest.approx(
        [own[k][side] for own in kinds for side in (0, 1) for k in order]
    )


def test_yields_have_poisson_bars_and_a_ratio(fit, tmp_path):
    axes = plots.yields(fit, tmp_path / "yields.png", xlabel="Region")
    (_, (_, none)), ((_, low), (_, high)) = axes.containers[0].lines[2][0].get_segments()
    tails = stats.poisson.cdf(0, none), stats.poisson.sf(49, low), stats.poisson.cdf(50, high)
    assert tails == pytest.approx([stats.norm.sf(1)] * 3, rel=1e-4)
    ratio = axes.figure.axes[1]
    assert ratio.containers[0].lines[0].get_ydata()[1] == pytest.approx(50 / fit.yields[1].total)
    assert (ratio.get_xlabel(), ratio.get_xticklabels()[0].get_text()) == ("Region", NASTY)


def test_a_posterior_and_a_prior_take_the_users_axes():
    model, (left, right) = rp.CountingModel(1, 0), Figure().subplots(1, 2)
    assert rp.posterior(model, 3).plot(ax=left) is rp.prior(model).plot(ax=right) is left.figure
    x, density = left.lines[0].get_data()
    assert density == pytest.approx(stats.gamma(3.5).pdf(x), rel=1e-6)
    assert len(left.figure.axes) == 2 and right.lines


def test_the_command(plane, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.json").write_text(json_text(plane.as_dict()))
    (tmp_path / "t.csv").write_text("m1,xsec [pb]\n-100,2\n100,2\n")

    def run(options):
        return CliRunner().invoke(main, ["plot", ".", *options.split()])

    found = run("-o a.svg --where m2=0 --theory t.csv --normalised-to 2000fb --json")
    (span,) = json.loads(found.stdout)["ranges"]["observed"]
    assert (span["low"], span["high"]) == pytest.approx((-60, 60))
    assert "upper limit on σ [pb]" in (tmp_path / "a.svg").read_text()
    for options, message in [
        ("-o b.pdf --kind limits", "--where m2="),
        ("-o b.pdf --theory t.csv", "--normalised-to"),
        ("-o b.pdf --style Belle", "no style"),
        (r"-o b.pdf --xlabel $\nonsense$", "cannot typeset"),
        ("-o b.pdf --where m2", "LABEL=VALUE"),
        ("--kind map", "-o figure.pdf"),
    ]:
        refused = run(options)
        assert refused.exit_code == 2 and message in refused.stderr
    assert not (tmp_path / "b.pdf").exists()


def test_a_posterior_that_peaks_at_the_null_is_no_excess_but_a_failure_is_a_gap(scan_of):
    scan = scan_of(range(4), lambda m: None if m == 3 else 1.0)
    points = [replace(p, figures={"z_hpd": z}) for p, z in zip(scan.points, (None, -0.4, 2.0), strict=False)]
    drawn = plots.significance(replace(scan, points=(*points, scan.points[3]))).lines[0].get_ydata()
    assert drawn == pytest.approx([0, 0, 2, math.nan], nan_ok=True)


def test_the_expected_significance_names_the_signal_that_it_is_for(line):
    points = [replace(p, figures={**p.figures, "expected_z": rp.Estimate(2.0)}) for p in line.points]
    for stated, label in (("theory", "Expected with the signal"), ("1 pb", "Expected with σ = 1 pb")):
        scan = with_theory(replace(line, points=tuple(points)), Theory(lambda m: 5.0, stated, "pb"))
        assert label in [text.get_text() for text in plots.significance(scan).get_legend().get_texts()]
