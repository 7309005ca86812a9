"""Which grids can share toys, and what users are told about the others."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from elsewhere import grid_oracles as oracles
from scipy import stats

import refprior as rp
from refprior.cli import main
from refprior.models.priors import Normal
from refprior.models.template.spec import LogNormal

ERROR = LogNormal("t", 1.2, 1 / 1.2)


def p_values(grid, **options):
    return rp.look_elsewhere(grid, bayes_factor=False, workers=1, **options)


def card(signal=(1, 0), means=(3, 5), counts=(11, 6), errors=(ERROR, ERROR), names="AB", prior=None):
    parameters = {"unused": Normal()} if names != "AB" else {}
    parameters |= {error.parameter: prior or Normal() for error in errors}
    return oracles.template(signal, means, [[error] for error in errors], parameters, names), counts


def test_channels_and_nuisances_may_differ_in_order_and_name():
    renamed = ERROR._replace(parameter="other")
    plain = p_values({"a": card(), "b": card((0, 1))})
    turned = p_values({"a": card(), "b": card((1, 0), (5, 3), (6, 11), (renamed, renamed), "BA")})
    assert turned.local_p == plain.local_p
    assert abs(turned.global_p - plain.global_p) < 4 * plain.global_p.error
    assert plain.trials_factor > 1.3


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (card(counts=(11, 7)), "observed count in B is 7 and 6"),
        (card(means=(3, 5.1)), "background in B is 5.1 and 5"),
        (card(errors=(ERROR, ERROR._replace(up=1.3))), "uncertainty in . differs"),
        (card(errors=(ERROR, LogNormal("t", 1 / 1.2, 1.2))), "uncertainty in A differs"),
        (card(errors=(ERROR, ERROR._replace(parameter="u"))), "uncertainty in A differs"),
        (card(prior=Normal(0, 2)), "uncertainty in A differs"),
        (card((1,), (3,), (11,), (ERROR,)), "only a has B"),
        ((rp.CountingModel([1, 0], [3, 5]), [11, 6]), "a CountingModel"),
    ],
)
def test_points_that_differ_in_more_than_their_signals_are_refused(other, cause):
    with pytest.raises(rp.InputError, match=f"b and a can't share toys.*{cause}.*independent"):
        p_values({"a": card(), "b": other})


def test_points_declared_independent_need_share_nothing():
    result = p_values(
        {"a": card(), "b": card(counts=(2, 2)), "c": (rp.CountingModel(1, 1e6), 1e6)}, independent=True
    )
    assert result.point == "a"
    assert result.global_p == pytest.approx(1 - (1 - result.local_p) ** 3, rel=2e-3)


def test_a_statistical_error_pooled_with_the_signal_may_change():
    def workspace(signal):
        def sample(name, value, error, *more):
            return {
                "name": name,
                "data": [value],
                "modifiers": [{"name": "stat", "type": "staterror", "data": [error]}, *more],
            }

        strength = {"name": "mu", "type": "normfactor", "data": None}
        return {
            "channels": [
                {"name": "SR", "samples": [sample("b", 10.0, 3.0), sample("s", signal, 0.1, strength)]}
            ],
            "observations": [{"name": "SR", "data": [25.0]}],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
            "version": "1.0.0",
        }

    large, small = rp.load(workspace(30.0)), rp.load(workspace(0.1))
    result = p_values({"large": large, "small": small})
    assert result.point == "large"
    assert "the largest, of small" in " ".join(result.notes)


def test_unbinned_points_must_share_their_events_windows_and_shapes():
    def point(mass, events=(1.0, 4.0), high=10, slope=5):
        return rp.UnbinnedModel(1, 20, (0, high), stats.norm(mass, 0.3), stats.expon(0, slope)), events

    for other, cause in [
        (point(6, events=(1.0, 7.0)), "observed count in cell"),
        (point(6, high=9), r"window \[0, 9\]"),
        (point(6, slope=6), "background in cell"),
    ]:
        with pytest.raises(rp.InputError, match=cause):
            p_values({"a": point(4), "b": other})


def test_custom_points_must_share_their_data_and_null():
    def point(offset=0.0, observed=3.0, drawn=1.0):
        model = rp.CustomModel(
            lambda x, theta: -0.5 * (x - theta - offset) ** 2,
            lambda theta, rng: rng.normal(drawn * theta + offset),
            null=0,
        )
        return model, observed

    for other, cause in [(point(observed=2.0), "data differ"), (point(offset=1.0), "without a signal")]:
        with pytest.raises(rp.InputError, match=cause):
            p_values({"a": point(), "b": other})
    with pytest.raises(rp.InputError, match="b: logpdf does not describe the data that sample draws"):
        p_values({"a": point(), "b": point(drawn=0.3)})


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "at least one"),
        ([card()], {}, "dictionary"),
        ({"a": card()[0]}, {}, "a is TemplateModel.*pair"),
        ({"a": card(counts=None)}, {}, "a has no observed data"),
        ({"a": card(counts=(1, 2, 3))}, {}, "a: observed has 3 values"),
        ({"a": card()}, {"weights": {"b": 1}}, "weights"),
        ({"a": card()}, {"weights": {"a": -1}}, "weight of a"),
        ({"a": card()}, {"weights": {"a": 0}}, "every weight is 0"),
        ({"a": card()}, {"toys": 2.5}, "toys is 2.5"),
        ({"a": card()}, {"tolerance": 0}, "tolerance is 0"),
    ],
)
def test_bad_input(grid, options, message):
    with pytest.raises(rp.InputError, match=message):
        p_values(grid, **options)


@pytest.mark.parametrize("command", ["search", "significance"])
def test_each_row_as_an_independent_region(command, tmp_path):
    path = tmp_path / "regions.csv"
    path.write_text("region,observed,background,background_error\nSR,2,3,1\nSR,14,2,0.4\nTail,1,0.5,0.2\n")
    line = [command, str(path), "--each", "--look-elsewhere"]
    rows = json.loads(CliRunner().invoke(main, [*line, "--json"], catch_exceptions=False).stdout)
    assert [row["look_elsewhere"] is None for row in rows] == [True, False, True]
    overall = oracles.regions(np.array([3, 2, 0.5]), np.array([1, 0.4, 0.2]), [2, 14, 1])[3]
    assert rows[1]["look_elsewhere"]["global_p"] == pytest.approx(overall, rel=1e-7)
    assert rows[1]["look_elsewhere"]["local_z"] == pytest.approx(rows[1]["z_pp"])
    text = " ".join(CliRunner().invoke(main, line).stdout.split())
    assert f"a global significance of {stats.norm.isf(overall):.3g}σ" in text


def test_a_published_patchset(public_data):
    folder = public_data / "pyhf" / "atlas_1Lbb_simplified"
    patches = json.loads((folder / "simplified_patchset.json").read_text())["patches"][::12]
    grid = {
        p["metadata"]["name"]: rp.load(folder / "simplified_BkgOnly.json", patch=p["patch"]) for p in patches
    }
    result = p_values(grid)
    assert result.local_z == rp.significance(*grid[result.point]).z_pp
    assert 1.5 < result.trials_factor < len(grid)
