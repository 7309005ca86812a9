from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.display.plots.figures import save
from refprior.display.plots.rows import Series, draw_rows
from refprior.inference.views import plot_posterior
from refprior.studies.limits import limits_of

CASES = {
    "ordinary": (rp.Gamma(1, 0.2), rp.Gamma(1, 0.2), 10),
    "narrow": (1e-9, 0, 1e8),
    "heavy": (rp.Gamma(1, 1.5), rp.Gamma(1, 0.5), 9),
}


@pytest.mark.parametrize("case", CASES)
def test_the_picture_holds_the_posterior_and_its_marks(case):
    signal, background, observed = CASES[case]
    post = rp.posterior(rp.CountingModel(signal, background), observed)
    top, bottom = post.plot().axes
    x, y = top.lines[0].get_data()
    logarithmic = top.get_xscale() == "log"
    assert logarithmic == (case == "heavy")
    area = np.trapezoid(y, np.log(x) if logarithmic else x)
    assert area == pytest.approx(1, abs=0.03)
    low, high = top.get_xlim()
    interval = post.interval()
    assert low <= interval.low < post.upper_limit() < high
    assert interval.high - interval.low > 0.05 * (high - low) or logarithmic
    assert np.mean(y < top.get_ylim()[1]) > 0.9
    assert x[np.argmin(bottom.lines[0].get_ydata())] == pytest.approx(interval.estimate, rel=1e-3)


@pytest.mark.parametrize("case", [(1, 8, 0), (1, 0, 0), (rp.Gamma(1, 1.5), rp.Gamma(8, 1), 2)])
def test_a_deficit_is_drawn_as_a_limit(case):
    post = rp.posterior(rp.CountingModel(*case[:2]), case[2])
    figure = post.plot()
    (axes,) = figure.axes
    x, y = axes.lines[0].get_data()
    assert np.diff(y).max() <= 1e-9 * y[0]
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)
    shaded = axes.collections[0].get_paths()[0].vertices[:, 0]
    assert (shaded.min(), shaded.max()) == (x[0], post.upper_limit())
    assert not any("ntrinsic" in text.get_text() for text in figure.legends[0].get_texts())
    assert [text.get_text() for text in axes.texts] == ["No excess above 1σ"]
    assert "no evidence" in plot_posterior(post, keep_interval=True).axes[0].texts[0].get_text()


@pytest.mark.parametrize(
    ("case", "excess"), [((1, 100, 109), False), ((1, 100, 112), True), ((rp.Gamma(1, 2.5), 1, 8), True)]
)
def test_no_excess_is_denied(case, excess):
    figure = rp.posterior(rp.CountingModel(*case[:2]), case[2]).plot()
    assert bool(figure.axes[0].texts) != excess


def test_a_limit_is_drawn_above_its_bands():
    settings = {"tolerance": 0.005, "seed": 0}
    limits = limits_of(rp.CountingModel(1, 8), 0, "method1", 0.95, {"blind": False}, cls=True, **settings)
    panel = limits.plot().axes[1]
    drawn = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in panel.patches]
    bands = limits.expected.limits, limits.cls.expected
    assert np.allclose(drawn, [(band[k], band[4 - k]) for band in bands for k in (0, 1)])
    assert panel.get_xlim()[1] > np.max(drawn)


def test_the_curves_and_the_legend_are_those_of_a_known_posterior():
    post = rp.posterior(rp.CountingModel(1, 0), 3)
    figure = plot_posterior(post, interval=post.interval(0.9, "central"))
    (x, density), (_, prior) = (line.get_data() for line in figure.axes[0].lines[:2])
    assert density == pytest.approx(stats.gamma(3.5).pdf(x), rel=1e-6)
    assert np.ptp((prior * np.sqrt(x))[x > 0.1]) < 1e-9
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend[2:] == ["90% central interval [1.08, 7.03]", "Median 3.17", "95% upper limit 7.03"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_prior_is_drawn_over_the_strengths_that_matter():
    x, y = rp.prior(rp.CountingModel(1e-3, 4)).plot().axes[0].lines[0].get_data()
    assert x[0] == 0 and 5e3 < x[-1] < 1e5
    assert y == pytest.approx(2 / np.sqrt(4 + 1e-3 * x))


def test_a_model_without_a_loss_is_drawn_with_a_central_interval(monkeypatch):
    def fail(*args):
        raise rp.ComputationError("the fits jump between minima")

    post = rp.posterior(rp.CountingModel(1, 2), 6)
    monkeypatch.setattr(type(post.marginal), "divergences", fail)
    figure = post.plot()
    assert len(figure.axes) == 1
    assert "central interval" in figure.legends[0].get_texts()[2].get_text()


def test_labels_are_never_typeset(tmp_path):
    series = [Series("limit", "red", np.array([1.0, np.nan]))]
    axes = draw_rows([r"$\frac{$", "$m_T$"], series, path=tmp_path / "rows.svg")
    assert not any(label.get_parse_math() for label in axes.get_yticklabels())
    with pytest.raises(rp.InputError, match="format"):
        save(axes, tmp_path / "rows")


@pytest.mark.parametrize(
    "line",
    [
        "search -n 3 -b 1+-0.2",
        "limit t.csv --each --expected",
        "significance t.csv --each",
        "limit -b 3 --blind",
        "prior -b 1+-0.2 --strength 0.01,1,100",
        "fit -n 3 -b 1+-0.2 --draws 400 --plot-yields yields.png --style ATLAS",
    ],
)
def test_commands_write_their_pictures(run, write, line):
    write("t.csv", "region,observed,background\nA,0,2\nB,9,0")
    run(line, "--plot", "picture.svg")
    assert "<svg" in Path("picture.svg").read_text()


def test_a_legend_keeps_three_digits_across_many_decades(monkeypatch):
    monkeypatch.setattr("refprior.inference.views._has_no_excess", lambda *_: False)
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 2.5), 2), 3)
    assert post.upper_limit() > 1e6 * post.intrinsic_estimate()
    estimate, limit = (text.get_text().split()[-1] for text in post.plot().legends[0].get_texts()[3:])
    assert float(estimate) == float(f"{post.intrinsic_estimate():.3g}")
    assert float(limit) == float(f"{post.upper_limit():.3g}")
