"""A stand-in for RooStats' BayesianCalculator, for PyROOT scripts. It needs ROOT, and nothing else does."""

from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.inference.posteriors import Posterior, posterior
from refprior.io.adjustments import values_by_name
from refprior.io.loading import load
from refprior.models.names import fitting

__all__ = ["ReferenceCalculator"]

_SETS = "ParametersOfInterest", "Observables", "GlobalObservables", "ConditionalObservables"
_FAR_TAIL = 1e-4


class ReferenceCalculator:
    """Credible intervals for a ModelConfig's parameter of interest, under its reference prior.

    The methods with capitals are BayesianCalculator's. As there, the interval is central and at 95% until
    it is set otherwise. The model is read as it is when the first result is asked for.

    Parameters
    ----------
    data : RooAbsData
    model_config : RooStats.ModelConfig
    prior, tolerance, seed
        As for `refprior.posterior`. The ModelConfig's prior for the parameter of interest is not used.
    **options
        As for `refprior.load`, such as ``poi`` and ``freeze``.
    """

    def __init__(
        self,
        data: Any,
        model_config: Any,
        prior: Any = "method1",
        tolerance: float = 0.005,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._settings, self._options = (prior, tolerance, seed), options
        self._size, self._left = 0.05, 0.5
        self._posterior: Posterior | None = None
        self.SetData(data)
        self.SetModel(model_config)

    @property
    def posterior(self) -> Posterior:
        """The `refprior.Posterior`, which gives each number with its error, and the notes on the model."""
        if self._posterior is None:
            model, observed = load(self._workspace(), **self._options)
            self._posterior = posterior(model, observed, *self._settings)
        return self._posterior

    def SetData(self, data: Any) -> None:
        """Analyse other data."""
        self._data, self._posterior = _checked(data, "RooAbsData", "data"), None

    def SetModel(self, model_config: Any) -> None:
        """Use another model, or the same one after it has been changed."""
        self._config, self._posterior = _checked(model_config, "RooStats::ModelConfig", "model_config"), None

    def SetTestSize(self, size: float) -> None:
        """The probability outside the interval."""
        if not 0 < size < 1:
            raise InputError(
                f"the interval would hold a probability of {1 - size:g}; give a fraction, as in 0.95"
            )
        self._size = float(size)

    def SetConfidenceLevel(self, level: float) -> None:
        """The probability inside the interval."""
        self.SetTestSize(1 - level)

    def Size(self) -> float:
        """The probability outside the interval."""
        return self._size

    def ConfidenceLevel(self) -> float:
        """The probability inside the interval."""
        return 1 - self._size

    def SetLeftSideTailFraction(self, fraction: float) -> None:
        """The share of the outside probability that lies below: 0 for an upper limit, 1 for a lower one."""
        if not fraction <= 1:
            raise InputError(f"the left tail's fraction is {fraction:g}; give one between 0 and 1")
        self._left = float(fraction)

    def SetShortestInterval(self) -> None:
        """Take the interval of highest density."""
        self._left = -1.0

    def SetScanOfPosterior(self, *_: Any) -> None:
        """Like the other three settings of the integration, this has no effect; ``tolerance`` does."""

    SetIntegrationType = SetNumIters = SetBrfPrecision = SetScanOfPosterior

    def GetInterval(self) -> Any:
        """A RooStats.SimpleInterval. A limit's other end is that of the strength's range."""
        import ROOT

        if self._left >= 0:
            low = self.posterior.ppf(self._left * self._size)
            high = self.posterior.isf((1 - self._left) * self._size)
        elif len(pieces := self.posterior.interval(1 - self._size, "hpd").pieces) == 1:
            ((low, high),) = pieces
        else:
            raise InputError(
                "the shortest interval has several pieces, which a SimpleInterval can't hold; "
                "use .posterior.interval(kind='hpd')"
            )
        strength = self._strength()
        name = f"ReferenceInterval_{strength.GetName()}"
        return ROOT.RooStats.SimpleInterval(name, strength, float(low), float(high), 1 - self._size)

    def GetMode(self) -> float:
        """The strength of highest density."""
        return self.posterior.mode()

    def GetPosteriorHistogram(self, bins: int = 100) -> Any:
        """A TH1D of the posterior's mean density in each bin."""
        import ROOT

        low, high = self.posterior.ppf(np.array([_FAR_TAIL, 1 - _FAR_TAIL]))
        edges, name = np.linspace(low, high, bins + 1), self._strength().GetName()
        with ROOT.TDirectory.TContext(ROOT.nullptr):
            histogram = ROOT.TH1D(f"posterior_{name}", f";{name};Posterior density", bins, low, high)
        for index, density in enumerate(np.diff(self.posterior.cdf(edges)) / np.diff(edges), start=1):
            histogram.SetBinContent(index, density)
        return histogram

    def _strength(self) -> Any:
        name = self._options.get("poi")
        if name is not None:
            return self._config.GetWS().var(name)
        stated = list(self._config.GetParametersOfInterest())
        nuisances = self.posterior.model.nuisance_names
        return next(
            (v for v in stated if not (v.isConstant() or v.GetName() in nuisances or self._is_frozen(v))),
            stated[0],
        )

    def _is_frozen(self, variable: Any) -> bool:
        return any(
            fitting(pattern, [variable.GetName()]) for pattern in values_by_name(self._options.get("freeze"))
        )

    def _workspace(self) -> Any:
        """A workspace of the model and the data alone. The user's stays as it is."""
        import ROOT

        given, quietly = self._config, (ROOT.RooFit.Silence(), ROOT.RooFit.RecycleConflictNodes())
        if not given.GetPdf():
            raise InputError("the ModelConfig has no pdf; call SetPdf")
        workspace = ROOT.RooWorkspace(given.GetWS().GetName())
        # Earlier versions of ROOT have no external constraints.
        constraints = list(getattr(given, "GetExternalConstraints", list)() or ())
        for pdf in filter(None, [given.GetPdf(), given.GetPriorPdf(), *constraints]):
            workspace.Import(pdf, *quietly)
        data = self._data.Clone("obsData")
        ROOT.SetOwnership(data, True)
        data.convertToVectorStore()
        workspace.Import(data, ROOT.RooFit.Silence())
        config = ROOT.RooStats.ModelConfig("ModelConfig", workspace)
        config.SetPdf(given.GetPdf().GetName())
        if given.GetPriorPdf():
            config.SetPriorPdf(given.GetPriorPdf().GetName())
        sets = {kind: getattr(given, f"Get{kind}")() or () for kind in _SETS} | {
            "ExternalConstraints": constraints
        }
        for kind, members in sets.items():
            if own := [found for each in members if (found := workspace.arg(each.GetName()))]:
                getattr(config, f"Set{kind}")(ROOT.RooArgSet(own))
        workspace.Import(config)
        return workspace


def _checked(value: Any, kind: str, name: str) -> Any:
    if not (hasattr(value, "InheritsFrom") and value and value.InheritsFrom(kind)):
        raise InputError(f"{name} is {value!r:.60}; give a {kind}")
    return value
