"""A model whose parameter of interest is no signal strength: a mass, a fraction or a coupling, say."""

from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.caches import Uncached
from refprior.models.custom import CustomModel
from refprior.models.parts import stacked
from refprior.models.priors import Fixed, Free, Uniform
from refprior.numerics.arrays import Floats

_STEP = 1e-6


class Interest(str):
    """The note by which a reader says that a nuisance of its model is in truth the parameter of interest."""

    name: str
    support: tuple[float, float]

    @classmethod
    def of(cls, name: str, low: float, high: float) -> "Interest":
        """For a parameter with this range."""
        note = cls(
            f"The expected events are not signal × {name} + background, so {name} is not treated as a "
            f"signal strength. It keeps its range in the file, from {low:g} to {high:g}."
        )
        note.name, note.support = name, (low, high)
        return note


def with_its_interest(model: Any, alone: bool) -> Any:
    """The model itself, unless it has an `Interest`. ``alone`` says that it comes from one input."""
    note = next((note for note in model.notes if isinstance(note, Interest)), None)
    if note is None:
        return model
    if not alone:
        raise InputError(f"{note.name} is no signal strength, so its model can't be combined; give it alone")
    if not isinstance(prior := model.parameters.get(note.name), Free | Uniform | Fixed):
        problem = "has no effect on the data" if prior is None else "has a constraint or a prior"
        raise InputError(f"the parameter of interest {note.name} {problem}; choose another with --poi")
    if isinstance(prior, Fixed):
        raise InputError(f"the parameter of interest {note.name} is frozen; choose another with --poi")
    return AnyParameter(model, note.name, note.support)


class AnyParameter(Uncached, CustomModel):
    """A template or unbinned model without a signal, one of whose nuisances takes the strength's place."""

    def __init__(self, model: Any, name: str, support: tuple[float, float]) -> None:
        self._model, self._name = model, name
        priors = dict(model.named_priors())
        start = priors.pop(name).nominal
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=0.0 if support[0] <= 0 <= support[1] else None,
            nuisances=priors,
            # The cells of a model of events may not resolve the effect of a shape's parameter.
            information=None if model.as_bins() is None else self._information,
            guess=[start] if support[0] < start < support[1] else (),
        )
        self.notes = tuple(str(note) if isinstance(note, Interest) else note for note in model.notes)

    def validate(self, observed: Any) -> Any:
        """The data in the underlying model's form."""
        return self._model.validate(observed)

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        return self._model.expected_data(0.0, self._rows(strength, self.named(nuisances))[0])

    def _rows(self, value: Any, nuisances: dict[str, Any]) -> Floats:
        return stacked({**nuisances, self._name: value}, self._model.nuisance_names, np.size(value))

    def _logpdf(self, data: Any, value: Any, /, **nuisances: Any) -> Any:
        logs = self._model.log_likelihoods(data, np.zeros(np.size(value)), self._rows(value, nuisances))
        return logs if np.ndim(value) else float(logs[0])

    def _sample(self, value: float, rng: np.random.Generator, /, **nuisances: float) -> Any:
        return self._model.simulate(0.0, self._rows(value, nuisances)[0], rng)

    def _information(self, value: Any, /, **nuisances: Any) -> Any:
        """Of Poisson counts: the sum of each mean's squared slope over the mean."""
        step = _STEP * np.maximum(np.abs(value), min(self.support[1] - self.support[0], 1.0))
        low, high = (np.clip(value + shift, *self.support) for shift in (-step, step))
        below, means, above = (
            self._model.cell_rates(self._rows(v, nuisances))[1] for v in (low, value, high)
        )
        slopes = (above - below) / np.reshape(high - low, (-1, 1))
        sums = np.divide(slopes**2, means, out=np.zeros(means.shape), where=means > 0).sum(axis=1)
        return sums if np.ndim(value) else float(sums[0])

    def __repr__(self) -> str:
        return f"{self._model!r}, in {self._name}"
