"""An integrated luminosity, as physicists write it."""

import re
from typing import NamedTuple

from refprior.errors import InputError
from refprior.io.quantities import parse_quantity

_BARN = "([afpnuµμm]b)"
_UNIT = re.compile(rf"(?:/\s*|i|inv\s*){_BARN}|{_BARN}\s*(?:\^?\{{?[-−]1\}}?|⁻¹)")


class Luminosity(NamedTuple):
    """A value and its standard deviation, in the inverse of ``unit``, such as fb."""

    value: float
    sd: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:.12g}{f' ± {self.sd:.3g}' * bool(self.sd)} {self.unit}⁻¹"


def parse_luminosity(text: str) -> Luminosity:
    """Read ``139/fb``, ``139 fb^-1``, ``139+-2.4/fb`` or ``139/fb+-1.7%``."""
    given = str(text).lower()
    units = {"".join(groups) for groups in _UNIT.findall(given)}
    if len(units) != 1:
        raise InputError(f"the luminosity {text!r} needs one unit; write it as 139/fb, or 139+-1.7%/fb")
    quantity = parse_quantity(_UNIT.sub(" ", given).strip(" ()"), "the luminosity")
    if quantity.value <= 0 or quantity.asymmetric:
        raise InputError(f"the luminosity is {text!r}; give a positive value, with a symmetric error or none")
    value, sd = quantity.moments("mean", "the luminosity", ask=False)
    if sd >= value:
        raise InputError(f"the error of the luminosity {text!r} exceeds its value; add % if it is relative")
    return Luminosity(value, sd, re.sub("[uµ]", "μ", units.pop()))
