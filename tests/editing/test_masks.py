"""A masked model against the input from which those channels were removed by hand."""

import copy

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.models.priors import Normal

PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)
TABLE = "region,observed,background,background_error,signal\nSR1,4,3,1,2\nVR,90,70,8,1\nSR2,1,2,0.5,1.5\n"


def without(workspace, name):
    other = copy.deepcopy(workspace)
    for key in ("channels", "observations"):
        other[key] = [item for item in other[key] if item["name"] != name]
    return other


def limit(model, observed):
    return rp.posterior(model, observed, tolerance=0.02).upper_limit()


def test_a_masked_workspace_is_the_one_without_that_channel(workspace):
    masked, whole = rp.load(workspace, mask="VR*")
    plain, counts = rp.load(without(workspace, "VR"))
    assert list(whole) == [27, 13, 75, 270] and set(masked.nuisance_names) == set(plain.nuisance_names)
    for observed in (whole, counts, {"SR": [27, 13], "CR": [270]}, np.array([27, 13, np.nan, 270])):
        np.testing.assert_array_equal(masked.validate(observed), counts)
    first, second = limit(masked, whole), limit(plain, counts)
    assert abs(first - second) <= 3 * np.hypot(first.error, second.error)
    assert first == limit(masked, [27, 13, 5000, 270])
    assert masked.simulate(1, masked.central_nuisances(), np.random.default_rng(0)).shape == (3,)
    assert "Masked, and so left out of the likelihood: 'VR'." in masked.freeze("jes").notes


def test_a_masked_channel_is_predicted_with_its_own_priors(workspace):
    model, observed = rp.load(workspace, mask="VR")
    rows = np.tile(
        np.where(np.array(model.nuisance_names) == "k_top", 2, model.central_nuisances()), (4000, 1)
    )
    held = model.sample_yields(observed, rows[:1])[1]
    assert (held.name, *held.masked, *held.counts, held.background[0, 0]) == (
        "VR",
        True,
        75,
        pytest.approx(110),
    )
    drawn = model.sample_yields(model.validate(observed), rows, rng=np.random.default_rng(0))[1]
    assert np.isnan(drawn.counts).all() and drawn.background.std() == pytest.approx(10, rel=0.05)


def test_a_free_parameter_of_masked_channels_gives_no_prediction(workspace):
    workspace["channels"][1]["samples"][1]["modifiers"].append(
        {"name": "k", "type": "normfactor", "data": None}
    )
    model, observed = rp.load(workspace, mask="VR")
    channel = model.sample_yields(observed, model.central_nuisances())[1]
    np.testing.assert_allclose([s.yields[0, 0] for s in channel.samples], [50, np.nan])
    assert "no prediction for 'fakes'" in channel.notes[0] and "free 'k'" in channel.notes[0]
    assert model.freeze({"k": 2}).sample_yields(None, model.central_nuisances())[
        1
    ].background == pytest.approx(70)


def test_rows_of_a_table(write):
    model, observed = rp.load(write("all.csv", TABLE), mask="VR")
    plain = rp.load(write("kept.csv", TABLE.replace("VR,90,70,8,1\n", "")))
    assert isinstance(model, rp.CountingModel) and limit(model, observed) == limit(*plain)
    (channel,) = model.sample_yields(observed, [3.5, 1.5])
    np.testing.assert_allclose([channel.background[0], channel.counts], [[3.5, 70, 1.5], [4, 90, 1]])
    assert channel.masked.tolist() == [False, True, False]
    assert limit(*rp.combine((model, observed), plain)) == limit(*rp.combine(plain, plain))
    assert (
        not rp.load("all.csv", mask="SR*", systematics={"lumi": 0.1})[0]
        .mask("SR1")
        .sample_yields(None, [1, 0])[0]
        .masked[1]
    )


def test_a_masked_row_is_predicted_through_its_correlation(write):
    matrix = np.array([[1, 4, 0.1], [4, 64, 0], [0.1, 0, 0.25]])
    text = "\n".join(",".join(map(str, row)) for row in matrix)
    model, _ = rp.load(write("all.csv", TABLE), covariance=write("matrix.csv", text), mask="VR")
    draws = model.draw_many(0.0, 20_000, np.random.default_rng(0))
    (channel,) = model.sample_yields(None, draws, rng=np.random.default_rng(1))
    assert model.bins == 2
    np.testing.assert_allclose(np.corrcoef(channel.background.T)[0], [1, 0.5, 0.2], atol=0.02)


def test_parts_and_their_channels(workspace):
    def category(background):
        factor = {"background": lambda jes: 1.1**jes}
        return rp.UnbinnedModel(
            2.0, background, (100, 160), PEAK, FALLING, nuisances={"jes": Normal()}, scales=factor
        )

    first, second, (template, counts) = category(20.0), category(rp.Gamma(50, 5)), rp.load(workspace)
    model = rp.JointModel({"a": first, "b": second, "bins": template}).mask("b", "VR")
    plain = rp.JointModel({"a": first, "bins": template.mask("VR")})
    data, values = [[124.0], [110.0, 150.0], counts], plain.central_nuisances() + 0.5
    assert model.nuisance_names == plain.nuisance_names
    assert model.log_likelihood(model.validate(data), 1, values) == plain.log_likelihood(
        plain.validate(data[::2]), 1, values
    )
    channels = model.sample_yields(data, values)
    assert [c.name for c in channels if c.masked.all()] == ["b", "VR"]
    assert (channels[1].counts.sum(), channels[1].background.sum()) == pytest.approx((2, 50 * 1.1**0.5))
    with pytest.raises(rp.InputError, match="leaves only a workspace"):
        model.mask("a")


def test_a_combination_with_a_custom_model(workspace):
    custom = rp.CustomModel(lambda x, mu: stats.norm.logpdf(x, mu), lambda mu, rng: rng.normal(mu), null=0)
    template, counts = rp.load(workspace)
    whole, data = rp.combine((template, counts), (custom, 0.3))
    model, plain = whole.mask("VR", "part 2"), template.mask("VR")
    values = plain.central_nuisances() + 0.1
    assert model.log_likelihood(model.validate(data), 1, values) == pytest.approx(
        plain.log_likelihood(plain.validate(counts), 1, values)
    )
    assert [c.counts[0] for c in model.sample_yields(data, values) if c.masked.all()] == [75]
    assert model.unmasked().nuisance_names == whole.nuisance_names


@pytest.mark.parametrize(
    ("patterns", "message"),
    [(["VS"], "no channel matches 'VS'; choose from 'SR', 'VR', 'CR'"), (["*"], "leaves no data")],
)
def test_refusals(workspace, patterns, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(workspace, mask=patterns)
    with pytest.raises(rp.InputError, match="only masked channels expect a signal"):
        rp.posterior(*rp.load(workspace, mask="SR"))


def test_toys_hold_the_control_channels_of_a_masked_model(workspace):
    from refprior.studies.populations import experiments_for

    model, observed = rp.load(workspace, mask="VR", control_channels="CR")
    population = experiments_for(model, "method1", observed, None, blind=True)[1]
    np.testing.assert_array_equal(population.held[1], [0, 0, 270])
