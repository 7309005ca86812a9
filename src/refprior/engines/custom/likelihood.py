"""The user's functions, evaluated at many parameter values with as few calls as they allow."""

import math
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.custom import CustomModel, describe_call
from refprior.numerics.array_probe import ArrayProbe
from refprior.numerics.arrays import Floats


class Likelihood:
    """A custom model's log-density and information at rows of parameters."""

    def __init__(self, model: CustomModel) -> None:
        self.model = model
        self._logpdf_probe, self._information_probe = ArrayProbe(), ArrayProbe()

    def __call__(self, data: Any, strengths: Floats, nuisances: Floats, strict: bool = True) -> Floats:
        """One value for each strength, with one row of nuisances for all or one for each.

        Where the user's function fails, raise if ``strict`` and give NaN otherwise.
        """
        return np.asarray(self.table([data], strengths, nuisances, strict)[0])

    def table(self, datasets: list[Any], strengths: Floats, nuisances: Floats, strict: bool = True) -> Floats:
        """The same for several data sets, by [data set, strength]."""
        rows = nuisances if nuisances.ndim > 1 else nuisances[None].repeat(len(strengths), axis=0)
        with np.errstate(all="ignore"):
            if self._logpdf_probe.is_worth_trying(len(strengths)):
                values = np.array([self._together(data, strengths, rows) for data in datasets])
            else:
                values = self._singly(datasets, strengths, rows)
        if not (values < math.inf).all():
            for k, j in np.argwhere(~(values < math.inf)):
                values[k, j] = (
                    self.model.log_likelihood(datasets[k], strengths[j], rows[j]) if strict else math.nan
                )
        return values

    def _together(self, data: Any, strengths: Floats, rows: Floats) -> Floats:
        return self._logpdf_probe(
            lambda: self.model.logpdf(data, strengths.copy(), **self.model.named(rows.copy())),
            lambda: self._singly([data], strengths, rows)[0],
            len(strengths),
        )

    def _singly(self, datasets: list[Any], strengths: Floats, rows: Floats) -> Floats:
        logpdf, names = self.model.logpdf, self.model.nuisance_names
        values = np.empty((len(datasets), len(strengths)))
        for column, (strength, *row) in enumerate(zip(strengths, *rows.T, strict=True)):
            named = dict(zip(names, row, strict=True))
            for index, data in enumerate(datasets):
                try:
                    value = logpdf(data, strength, **named)
                    values[index, column] = (
                        value if isinstance(value, float) else np.asarray(value).item() + 0.0
                    )
                except (ArithmeticError, ValueError, TypeError):
                    values[index, column] = math.nan
        return values

    def log_jeffreys(self, strengths: Floats, rows: Floats) -> Floats:
        """Half the logarithm of the user's own information."""
        model, information = self.model, self.model.information
        assert information is not None

        def single(strength: float, row: Floats) -> float:
            try:
                return float(np.asarray(information(strength, **model.named(row))).item())
            except (ArithmeticError, ValueError, TypeError) as error:
                call = describe_call("information", strength, model.named(row))
                raise InputError(f"{call} gave {error!r}; return one number") from error

        with np.errstate(all="ignore"):
            values = self._information_probe(
                lambda: information(strengths.copy(), **model.named(rows.copy())),
                lambda: np.array([single(*point) for point in zip(strengths, rows, strict=True)]),
                len(strengths),
            )
            if (bad := np.flatnonzero(~(values >= 0))).size:
                call = describe_call("information", strengths[bad[0]], model.named(rows[bad[0]]))
                raise InputError(f"{call} returned {values[bad[0]]}; return a number that is not negative")
            return np.log(np.minimum(values, 1e300)) / 2


def central_rows(model: CustomModel, strengths: Floats) -> Floats:
    """The nuisances' medians at each strength; NaN where their priors fail."""
    if not model.dependent_names:
        return np.tile(model.priors_at(model.typical).medians, (len(strengths), 1))
    rows = np.full((len(strengths), len(model.nuisance_names)), math.nan)
    for row, strength in zip(rows, strengths, strict=True):
        try:
            with np.errstate(all="ignore"):
                row[:] = model.priors_at(strength).medians
        except InputError:
            continue
    return rows
