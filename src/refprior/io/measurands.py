"""The physical quantity that a signal strength stands for, such as a cross section or a half-life."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key
from refprior.io.files import read_toml
from refprior.io.mass_points import variable_name
from refprior.models.formulas import Term, evaluate, names_in, parse_formula
from refprior.models.names import listed
from refprior.numerics.estimate import Estimate

_FORM = re.compile(r"\s*(?P<name>[^=]*?[^=\s])\s*(?:\[(?P<unit>[^][=]*)\])?\s*=(?P<formula>[^=]+)")
_EXAMPLES = "as in 'sigma [cm^2] = 1e-45 * r' or 'half-life [yr] = 1e26 / r'"
_STRENGTHS = np.array([1.0, 2.0, 1e-6, 0.03, 41.0, 1e6])


class PowerLaw(NamedTuple):
    """The quantity ``factor * strength**power``. Being monotonic, it takes quantiles to quantiles."""

    factor: Estimate
    power: float = 1.0

    def limit(self, strength: float) -> Estimate:
        """What an upper limit on the strength becomes: a lower limit if the power is negative."""
        with np.errstate(divide="ignore", over="ignore"):
            value = float(self.factor * np.float64(strength) ** self.power)
        if not 0 < strength < math.inf:
            return Estimate(value)
        own = self.power * getattr(strength, "error", 0.0) / strength
        return Estimate(value, value * math.hypot(own, self.factor.error / self.factor))

    def bands(self, strengths: Sequence[float]) -> list[Estimate]:
        """The expected limits in rising order, so that an inverse quantity's −2σ is the strength's +2σ."""
        return [self.limit(strength) for strength in strengths][:: 1 if self.power > 0 else -1]


@dataclass(frozen=True)
class Measurand:
    """The quantity that limits are quoted in, as a power of the strength ``r``.

    The prior stays on the strength; only the limits are converted.

    Parameters
    ----------
    definition
        ``NAME [UNIT] = FORMULA``, such as ``"half-life [yr] = 1e26 / r"``. The formula may also name a
        scan's coordinates, as in ``"g = 1e-12 * sqrt(mass) * r^0.25"``.

    Examples
    --------
    >>> Measurand("half-life [yr] = 1e26 / r").limit(0.5)
    2e+26
    """

    definition: str

    def __post_init__(self) -> None:
        if "r" not in names_in(self._term):
            raise InputError(
                f"the quantity {self.definition!r:.80} must depend on the strength r, {_EXAMPLES}"
            )

    @property
    def name(self) -> str:
        """What the quantity is called."""
        return self._parts["name"]

    @property
    def unit(self) -> str:
        """Its unit, which may be empty."""
        return (self._parts["unit"] or "").strip()

    def limit(self, strength: float, **coordinates: float) -> Estimate:
        """An upper limit on the strength as a limit on the quantity; a lower one if that falls with it."""
        return self.at(coordinates).limit(strength)

    def bands(self, strengths: Sequence[float], **coordinates: float) -> list[Estimate]:
        """The expected limits on the strength as limits on the quantity, in rising order."""
        return self.at(coordinates).bands(strengths)

    def at(self, point: Mapping[str, Any]) -> PowerLaw:
        """The conversion at a point, given by its coordinates."""
        known = {variable_name(k): value for k, value in point.items() if isinstance(value, int | float)}
        if unknown := [name for name in names_in(self._term) if name != "r" and name not in known]:
            raise InputError(
                f"the quantity's formula names {unknown[0]}, which has no value; it can use "
                f"{listed(['r', *known])}. A unit goes in brackets before the = sign, {_EXAMPLES}"
            )
        values = evaluate(self._term, {**known, "r": _STRENGTHS})
        with np.errstate(all="ignore"):
            power = round(float(np.log2(values[1] / values[0])), 12)
            fits = np.allclose(values / values[0], _STRENGTHS**power, rtol=1e-9, atol=0)
        if not (fits and power and 0 < values[0] < math.inf):
            raise InputError(
                f"the quantity {self.definition!r:.80} must be a positive number times a power of r, "
                f"{_EXAMPLES}"
            )
        return PowerLaw(Estimate(values[0]), power)

    @property
    def _parts(self) -> re.Match[str]:
        text = self.definition
        if not (isinstance(text, str) and len(text) < 1000 and (found := _FORM.fullmatch(text))):
            raise InputError(f"cannot read the quantity {text!r:.80}; write it {_EXAMPLES}")
        return found

    @property
    def _term(self) -> Term:
        formula = self._parts["formula"].strip()
        try:
            return parse_formula(formula)
        except InputError as error:
            raise InputError(f"{error}. Write the quantity {_EXAMPLES}") from None


def is_toml(source: Any) -> bool:
    """Whether an input is the path of a TOML file."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def chosen_quantity(given: Measurand | str | None, sources: Iterable[Any]) -> Measurand | None:
    """The quantity that is given, or else the one that the TOML models among the sources state."""
    if given is not None:
        return given if isinstance(given, Measurand) else Measurand(given)
    stated: dict[str, Measurand] = {}
    for path in dict.fromkeys(path for path in sources if is_toml(path) and Path(path).is_file()):
        for value in (value for key, value in read_toml(path).items() if column_key(key) == "quantity"):
            try:
                stated["".join(str(value).split())] = Measurand(value)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
    if len(stated) > 1:
        raise InputError(
            f"the inputs share one strength but state different quantities: "
            f"{listed([quantity.definition for quantity in stated.values()])}; make them agree"
        )
    return next(iter(stated.values()), None)
