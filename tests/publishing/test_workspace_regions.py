"""Model-independent limits on the signal regions of a workspace or a card."""

from pathlib import Path

import numpy as np
import pytest

import refprior as rp
from refprior.models.template.regions import region_model, signal_regions

WORKSPACE = Path(__file__).parents[2] / "examples" / "grid" / "BkgOnly.json"
CARD = """imax 3
jmax 1
kmax *
bin CR SR1 SR2
observation 20 7 40
bin     CR  CR  SR1 SR2
process sig top top top
process 0   1   1   1
rate    9   16  4   8
k rateParam * top 1
"""


def test_a_control_region_is_a_subsidiary_count(write):
    """The other signal region's excess, and the card's signal, must have no effect."""
    table = rp.model_independent_table(
        write("card.txt", CARD), control_channels="CR", regions="SR1", tolerance=0.02, workers=1
    )
    exact, (row,) = rp.CountingModel(1, background := rp.Gamma.from_count(20, 0.25)), table.points
    assert row.upper_limit == pytest.approx(
        rp.posterior(exact, 7).upper_limit(), abs=4 * row.upper_limit.error
    )
    assert row.expected_limits[2] == pytest.approx(rp.expected_limits(exact).limits[2], rel=0.04)
    for key, true in (("background", background.mean), ("background_sd", background.sd)):
        assert row.values[key] == pytest.approx(true.item(), abs=4 * row.values[key].error)
    assert "own signal is not used" in repr(table) and row.values["observed"] == 7


def test_a_sum_of_bins_keeps_every_nuisance():
    model = rp.load(WORKSPACE, control_channels="CR")[0]
    regions = signal_regions(model, ["*", "SR bin 1", "high = SR bin 3, SR bin 4"])
    assert regions == {"SR": [1, 2, 3, 4], "SR bin 1": [1], "high": [3, 4]}
    values = model.central_nuisances() + np.random.default_rng(0).normal(0, 0.2, len(model.nuisance_names))
    summed, background = region_model(model, "high", [3, 4]), model.yields(values)[1]
    found = summed.yields([values[model.nuisance_names.index(name)] for name in summed.nuisance_names])
    assert np.array(found) == pytest.approx(np.array([[0, 1], [background[0], background[3:].sum()]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no control channel measures 'mu_diboson'"),
        ({"control_channels": "*"}, "there is no signal region"),
        ({"control_channels": "CR", "regions": "CR"}, "is a control channel"),
        ({"control_channels": "CR", "regions": "SRR"}, "no channel or bin matches 'SRR'"),
        ({"control_channels": "CR", "regions": ["SR", "SR=SR bin 1"]}, "a name of its own"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.model_independent_table(WORKSPACE, **options)
