"""A custom model whose parameter is a formula of another."""

from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.custom import CustomModel
from refprior.models.formulas import Term, evaluate

_STEP = 1e-6


class SubstitutedModel(CustomModel):
    """The model with ``term`` in place of its θ. The term has the new parameter and any of the nuisances.

    Values that take θ out of its support have zero density.
    """

    def __init__(
        self, model: CustomModel, term: Term, name: str, support: tuple[float, float], null: float | None
    ) -> None:
        if model.dependent_names:
            raise InputError(
                f"the prior of {model.dependent_names[0]} is a function of θ; write the model in {name}"
            )
        self._model, self._term, self.parameter = model, term, name
        information = self._information if model.information else None
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=null,
            nuisances=model.priors,
            information=information,
            constructive=model.constructive,
        )
        self.notes = model.notes

    @property
    def is_two_sided(self) -> bool:
        return self.null != self.support[0]

    def validate(self, observed: Any) -> Any:
        """The data in the underlying model's form."""
        return self._model.validate(observed)

    def _theta(self, value: Any, nuisances: dict[str, Any]) -> Any:
        return evaluate(self._term, {**nuisances, self.parameter: value})

    def _logpdf(self, data: Any, value: Any, /, **nuisances: Any) -> Any:
        theta, (low, high) = self._theta(value, nuisances), self._model.support
        inside = (low <= theta) & (theta <= high)
        if np.ndim(theta):
            return np.where(
                inside,
                self._model.logpdf(data, np.where(inside, theta, self._model.typical), **nuisances),
                -np.inf,
            )
        row = np.array([nuisances[name] for name in self._model.nuisance_names])
        return self._model.log_likelihood(data, float(theta), row) if inside else -np.inf

    def _sample(self, value: float, rng: np.random.Generator, /, **nuisances: float) -> Any:
        theta, (low, high) = float(self._theta(value, nuisances)), self._model.support
        if not low <= theta <= high:
            raise InputError(
                f"{self.parameter} = {value:g} gives θ = {theta:g}, which is outside its support; give "
                f"{self.parameter} a range within which θ is allowed"
            )
        return self._model.sample(theta, rng, **nuisances)

    def _information(self, value: Any, /, **nuisances: Any) -> Any:
        assert self._model.information is not None
        step = _STEP * np.maximum(np.abs(value), _STEP)
        low, high = (np.clip(value + shift, *self.support) for shift in (-step, step))
        slope = (self._theta(high, nuisances) - self._theta(low, nuisances)) / (high - low)
        return (
            self._model.information(np.clip(self._theta(value, nuisances), *self._model.support), **nuisances)
            * slope**2
        )

    def __repr__(self) -> str:
        return f"{self._model!r}, in {self.parameter}"
