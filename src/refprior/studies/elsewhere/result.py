"""The significance of a grid's largest excess, before and after allowing for the grid."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.inference.bayes_factor import BayesFactor
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value


class Tails(NamedTuple):
    """The largest excess's local p-value, the chance of as large a one anywhere, and their ratio, as logs."""

    best: int
    log_local: Estimate
    log_global: Estimate
    log_trials: Estimate | None
    toys: int


@dataclass(frozen=True, repr=False)
class GlobalSignificance(Result):
    """How often background alone gives, at any point, an excess as significant as the largest observed.

    Attributes
    ----------
    point, points
        The name of the point with the largest excess, and the number of points.
    statistic
        What each point's local p-value is computed from, in words.
    bayes_factor
        Of a signal at one of the points against none; None if not asked for, or if a note says why not.
    """

    point: str
    points: int
    tails: Tails
    statistic: str
    independent: bool
    bayes_factor: BayesFactor | None
    notes: tuple[str, ...]

    @property
    def local_p(self) -> Estimate:
        """The background-only p-value at that point."""
        return _exponential(self.tails.log_local)

    @property
    def global_p(self) -> Estimate:
        """The background-only probability that some point has an excess as large."""
        return _exponential(self.tails.log_global)

    @property
    def local_z(self) -> Estimate:
        """The one-sided Gaussian Z of `local_p`."""
        return z_value(self.tails.log_local)

    @property
    def global_z(self) -> Estimate:
        """The one-sided Gaussian Z of `global_p`."""
        return z_value(self.tails.log_global)

    @property
    def trials_factor(self) -> Estimate | None:
        """`global_p` over `local_p`; None if both are zero."""
        return None if self.tails.log_trials is None else _exponential(self.tails.log_trials)

    @property
    def toys(self) -> int:
        """The background-only toys that all points share; none if they are independent."""
        return self.tails.toys

    @property
    def summary(self) -> str:
        """The finding in one sentence."""
        factor, odds = self.bayes_factor, ""
        if factor is not None:
            size = (
                f"exp({factor.log_value:.0f})"
                if 700 < abs(factor.log_value) < math.inf
                else _short(factor.value)
            )
            odds = f"; the Bayes factor averaged over the points is {size}"
        return f"{self._finding()}{odds}."

    def _finding(self) -> str:
        if self.points == 1:
            local = (
                f"significance is {_short(self.local_z)}σ"
                if 0 < self.local_z < math.inf
                else f"p-value is {_short(self.local_p)}"
            )
            return f"With only one point, {self.point}, there is no look-elsewhere effect: its {local}"
        among = f"{self.points} {'independent ' * self.independent}points"
        if not self.local_z > 0:
            return f"There is no excess among the {among}: the best one's p-value is {_short(self.local_p)}"
        overall = (
            f"a global significance of {_short(self.global_z)}σ"
            if self.global_z > 0
            else f"a global p-value of {_short(self.global_p)}, which is no excess at all"
        )
        return (
            f"The largest excess among the {among}, at {self.point}, has a local significance of "
            f"{_short(self.local_z)}σ and {overall}"
        ).replace("infiniteσ", "infinity")

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        rows = [
            ("Largest excess", self.point),
            ("Local Z", f"{_short(self.local_z)} (p = {_short(self.local_p)})"),
            ("Global Z", f"{_short(self.global_z)} (p = {_short(self.global_p)})"),
            ("Trials factor", _short(self.trials_factor)),
        ]
        if (factor := self.bayes_factor) is not None:
            rows.append(("Signal hypothesis", factor.alternative))
            if 700 < abs(factor.log_value) < math.inf:
                rows.append(("ln averaged Bayes factor", format_number(factor.log_value, 5)))
            else:
                rows.append(("Averaged Bayes factor", _short(factor.value)))
        return rows

    def report(self) -> Report:
        return Report("Look-elsewhere effect", self.rows(), (), self.summary, self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The figures and settings by name."""
        factor = self.bayes_factor
        names = ("local_p", "local_z", "global_p", "global_z", "trials_factor")
        return {
            "summary": self.summary,
            "point": self.point,
            "points": self.points,
            **with_errors(**{name: getattr(self, name) for name in names}),
            **with_errors(bayes_factor=factor and factor.value, log_bayes_factor=factor and factor.log_value),
            "alternative": factor and factor.alternative,
            "statistic": self.statistic,
            "independent": self.independent,
            "toys": self.toys,
            "notes": list(self.notes),
        }


def _exponential(logarithm: Estimate) -> Estimate:
    return Estimate(value := math.exp(logarithm), value * logarithm.error)


def _short(value: Estimate | None) -> str:
    return format_number(value, 3)
