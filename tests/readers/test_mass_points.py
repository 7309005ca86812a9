"""A mass scan inside a TOML model, and the quantity that its limits are on."""

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.io.measurands import Measurand
from refprior.io.unbinned import read_unbinned
from refprior.scans.grids import grid_of

MODEL = """window = [100, 160]
events.values = [118, 121, 140]
background = {{yield = 3, shape = "uniform"}}
[scan]
{scan}
[signal]
{signal}
"""
PEAK = 'shape = "gaussian"\nmean = "mass"\nsigma = "0.02 * mass"\n'
TABLE = "Mass,Rate,error\n110,2,0.2\n130,4,0.8\n"


def toml(write, scan, signal):
    write("table.csv", TABLE)
    write("spectra.csv", "mass,low,high,n\n1,90,120,3\n1,120,160,4\n2,90,120,6\n2,120,160,1\n")
    return write("model.toml", MODEL.format(scan=scan, signal=signal))


def likelihood(model, events):
    return model.log_likelihood(model.validate(events), 1.3, model.central_nuisances())


@pytest.mark.parametrize(
    "signal",
    [
        PEAK + 'yield = "rate +- error"',
        PEAK + 'yield = "{mass / 40}+-0.5"',
        'shape = "formula"\nformula = "gaus(x, mass, 0.02 * mass)"\nyield = "sqrt(rate * rate) ± 0.5"',
    ],
)
def test_a_point_is_the_model_written_out(write, signal):
    path = toml(write, '"mass [GeV]" = "110:130:10"\ntable = "table.csv"', signal)
    grid = grid_of([path])
    assert grid.coordinates == {f"mass={m}": {"mass [GeV]": m} for m in (110, 120, 130)}
    assert set(grid.inputs) == {"model.toml", "table.csv"}
    plain = rp.UnbinnedModel(rp.Gamma(3, 0.5), 3, (100, 160), stats.norm(120, 2.4), stats.uniform(100, 60))
    for model, events in (
        grid["mass=120"],
        read_unbinned(path, 120),
        grid_of([path], masses=[120])["mass=120"],
    ):
        assert likelihood(model, events) == pytest.approx(likelihood(plain, [118, 121, 140]), rel=1e-8)
        assert model.describe_priors(False) == plain.describe_priors(False)
        assert any("interpolated" in note for note in model.notes) == ("rate" in signal)


def test_a_spectrum_for_each_mass(write):
    signal = 'shape = "histogram"\ncontents = "2 * n"\nedges = ["low", "high"]\nyield = "sum"'
    grid = grid_of([toml(write, 'mass = "mass"\ntable = "spectra.csv"', signal)])
    for name, (first, second) in {"mass=1": (4, 8), "mass=2": (8, 2)}.items():
        shape = [first, second], [100, 120, 160]
        plain = rp.UnbinnedModel(first + second, 3, (100, 160), shape, stats.uniform(100, 60))
        assert likelihood(*grid[name]) == pytest.approx(likelihood(plain, [118, 121, 140]), rel=1e-8)


def test_two_coordinates_and_a_prior_of_them(write):
    signal = 'shape = "gaussian"\nmean = "uniform:mass - 1, max(mass, 0) + 1"\nsigma = "width"\nyield = 1'
    grid = grid_of([toml(write, "mass = [120, 130]\nwidth = [1, 2]", signal)])
    assert list(grid)[:2] == ["mass=120,width=1", "mass=120,width=2"]
    assert grid["mass=130,width=2"][0].central_nuisances().tolist() == [130]


@pytest.mark.parametrize(
    ("scan", "signal", "mass", "message"),
    [
        ("mass = [120, 130]", PEAK + "yield = 1", None, "choose a value with --mass"),
        ("mass = [120]", PEAK + 'yield = "mas * mass"', None, "signal.yield: .*mas is no coordinate"),
        ("mass = [120]", PEAK + 'yield = "1 / (mass - 120)"', None, "no finite value"),
        ("mass = [120]", 'shape = "uniform"\nyield = 1', None, "nothing in the model depends on mass"),
        ("mass = [120]", PEAK + 'yield = "mas"', None, "or use the scan's 'mass'"),
        ("mass = [120]", PEAK + 'yield = "sum"', None, "that of a histogram"),
        ('mass = "9:1:1"', PEAK + "yield = 1", None, "FIRST:LAST:STEP"),
        ('mass = "m"\ntable = "table.csv"', PEAK + "yield = 1", None, "no table has the column 'm'"),
        ('mass = [1]\ntable = "table.csv"', PEAK + 'yield = "rate"', 140, "none is extrapolated"),
        ('mass = [1]\ntable = "spectra.csv"', PEAK + 'yield = "n +- 1"', 1, "n has 2 values"),
        ('"m [GeV]" = [1]\ntable = {"m [TeV]" = [1]}', PEAK + "yield = 1", 1, "another unit"),
        ("mass = [120]", PEAK + "yield = 1\n[nuisances]\nmass = 3", None, "the scan has this name too"),
    ],
)
def test_refusals(write, scan, signal, mass, message):
    with pytest.raises(rp.InputError, match=f"model.toml, .*{message}"):
        read_unbinned(toml(write, scan, signal), mass)


def test_a_falling_quantity_has_a_lower_limit_and_reversed_bands():
    life = Measurand("T (76Ge) [yr] = 1e26 / r")
    limit = life.limit(rp.Estimate(0.5, 0.01))
    assert (life.name, life.unit) == ("T (76Ge)", "yr")
    assert (limit, limit.error) == pytest.approx((2e26, 4e24))
    assert life.bands([1, 2, 4, 5, np.inf]) == pytest.approx([0, 2e25, 2.5e25, 5e25, 1e26])
    coupling = Measurand("g = sqrt(mass) * (r / 81)^0.25").limit(rp.Estimate(16, 1.6), mass=9)
    assert (coupling, coupling.error) == pytest.approx((2, 0.05))


@pytest.mark.parametrize(
    "text", ["1e26 / r", "T = 1e26", "T = 1e26 yr / r", "T = r + 1", "T = -r", "T = r / r", "T = r * m", 3]
)
def test_a_quantity_is_a_power_of_the_strength(text):
    with pytest.raises(rp.InputError, match="half-life"):
        Measurand(text).limit(1.0)
