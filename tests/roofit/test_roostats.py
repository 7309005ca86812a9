"""Live workspaces and the calculator, against ROOT itself. Skipped where ROOT is not installed."""

import math

import pytest
from scipy import stats

import refprior as rp
from refprior.roostats import ReferenceCalculator

ROOT = pytest.importorskip("ROOT")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def counting(count, background="2"):
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    w = ROOT.RooWorkspace("w")
    w.factory(f"Poisson::count(n[{count},0,200], sum::mean(s[1,0,60], {background}))")
    w.factory("Uniform::flat(s)")
    config = ROOT.RooStats.ModelConfig("ModelConfig", w)
    config.SetPdf("count")
    config.SetPriorPdf("flat")
    config.SetParametersOfInterest("s")
    config.SetObservables("n")
    data = ROOT.RooDataSet("data", "", config.GetObservables())
    data.add(config.GetObservables())
    return w, config, data


def test_the_reference_limit_of_a_known_background():
    _w, config, data = counting(5)
    calculator = ReferenceCalculator(data, config, tolerance=1e-3)
    calculator.SetConfidenceLevel(0.9)
    calculator.SetLeftSideTailFraction(0)
    interval = calculator.GetInterval()
    # Jeffreys' prior makes s + 2 a gamma variable of shape n + 1/2.
    exact = stats.gamma.isf(0.1 * stats.gamma.sf(2, 5.5), 5.5) - 2
    assert isinstance(interval, ROOT.RooStats.SimpleInterval)
    assert (interval.LowerLimit(), interval.ConfidenceLevel()) == (0, pytest.approx(0.9))
    assert interval.UpperLimit() == pytest.approx(exact, rel=4e-3)
    assert calculator.GetMode() == pytest.approx(2.5, rel=0.02)
    assert calculator.GetPosteriorHistogram().Integral("width") == pytest.approx(1, abs=1e-3)
    calculator.SetLeftSideTailFraction(1)
    assert calculator.GetInterval().UpperLimit() == math.inf


@pytest.mark.parametrize("shortest", [False, True])
def test_a_flat_prior_gives_the_bayesian_calculators_interval(shortest):
    w, config, data = counting(12, "b[3,0.01,12]")
    w.factory("PROD::model(count, Gaussian::side(b0[3], b, 0.7))")
    config.SetPdf("model")
    config.SetNuisanceParameters("b")
    config.SetGlobalObservables("b0")
    ends = []
    for calculator in (
        ROOT.RooStats.BayesianCalculator(data, config),
        ReferenceCalculator(data, config, prior="flat", tolerance=1e-3),
    ):
        calculator.SetConfidenceLevel(0.68)
        calculator.SetScanOfPosterior(3000 if shortest else 300)
        if shortest:
            calculator.SetShortestInterval()
        interval = calculator.GetInterval()
        ends.append((interval.LowerLimit(), interval.UpperLimit()))
    assert ends[1] == pytest.approx(ends[0], rel=0.01)


def test_a_live_workspace_loads_and_is_left_as_it_was(tmp_path):
    w, config, data = counting(7)
    w.Import(data)
    w.Import(config)
    with ROOT.TFile(str(tmp_path / "own.root"), "recreate"):
        model, observed = rp.load(w)
        ReferenceCalculator(data, config).GetInterval()
        assert ROOT.gDirectory.GetName().endswith("own.root")
    assert list(observed) == [7]
    assert model.expected_counts(3.0, model.central_nuisances()) == pytest.approx([5])
    assert (w["s"].getVal(), len(w.allData())) == (1, 1)


def test_wrong_arguments_are_refused():
    _w, config, data = counting(7)
    with pytest.raises(rp.InputError, match="give a RooAbsData"):
        ReferenceCalculator(config, data)
    with pytest.raises(rp.InputError, match="give a fraction"):
        ReferenceCalculator(data, config).SetConfidenceLevel(95)
