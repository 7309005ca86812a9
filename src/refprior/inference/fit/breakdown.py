"""The strength's uncertainty by group of nuisances, and as a statistical and a systematic part.

A group is frozen at its fitted values and the uncertainty is found again. The group's part is the
difference in quadrature, as in Combine. What is left with every constrained nuisance frozen is statistical.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from refprior.display.numbers import format_on_scale
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import Fitting
from refprior.errors import InputError, RefpriorError
from refprior.inference.posteriors import Posterior
from refprior.inference.summaries import Summaries
from refprior.models.names import fitting, listed, matching
from refprior.numerics.estimate import Estimate

ONE_SIGMA_TAIL = 0.15865525393145707
_SUMS = ("total", "statistical", "systematic")

Widths = Callable[[Sequence[int]], Sequence[Estimate]]
"""The strength's uncertainties with the nuisances at these positions frozen."""


class Part(NamedTuple):
    """One source's share of the strength's uncertainty. None where it could not be computed.

    Attributes
    ----------
    parameters
        The nuisances that were frozen to find it.
    posterior
        Of half the central 68.27% interval.
    above, below
        Of the profile likelihood's errors.
    """

    name: str
    parameters: tuple[str, ...]
    posterior: Estimate | None
    above: Estimate | None
    below: Estimate | None


@dataclass(frozen=True, repr=False, eq=False)
class Breakdown(Result):
    """The uncertainty of the strength, by source."""

    total: Part
    statistical: Part
    systematic: Part
    groups: Mapping[str, Part]
    notes: tuple[str, ...]
    parameter: str = ""

    def report(self) -> Report:
        scale = max(value or 0.0 for value in self.total[2:])
        rows = [
            [
                f"  {part.name}" if k >= len(_SUMS) else part.name.capitalize(),
                str(len(part.parameters)) if k > 1 else "",
                *(format_on_scale(value, scale) for value in part[2:]),
            ]
            for k, part in enumerate([self.total, self.statistical, self.systematic, *self.groups.values()])
        ]
        header = ("Source", "Nuisances", "Posterior", "Likelihood, up", "Likelihood, down")
        return Report(f"Uncertainty of {self.parameter or 'the strength'}", rows, header, notes=self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The three sums by name, and a list of the groups."""

        def plain(part: Part) -> dict[str, Any]:
            figures = with_errors(posterior=part.posterior, above=part.above, below=part.below)
            return {"name": part.name, "parameters": part.parameters, **figures}

        sums = {key: plain(getattr(self, key)) for key in _SUMS}
        return {**sums, "groups": list(map(plain, self.groups.values())), "notes": list(self.notes)}


def half_width(posterior: Posterior) -> Estimate:
    """Half the length of the central 68.27% interval, which heavy tails leave finite."""

    def measure(summaries: Summaries) -> list[tuple[float, float]]:
        (low, first), (high, second) = (summaries.density.quantile(ONE_SIGMA_TAIL, side) for side in (0, 1))
        return [((high - low) / 2, (first + second) / 2)]

    return posterior.measure(measure)[0]


def group_members(model: Fitting, groups: Mapping[str, Any] | None) -> dict[str, list[int]]:
    """The positions of each group's nuisances; by default, for the model's own groups that have any."""
    names = model.names
    if groups is None:
        own = {key: [k for k, n in enumerate(names) if n in members] for key, members in model.groups.items()}
        # A workspace's parameter with a value for each bin is a group too, but no source of its own.
        return {key: m for key, m in own.items() if not all(names[k].startswith(f"{key}[") for k in m)}
    if not isinstance(groups, Mapping):
        raise InputError(f"groups is {groups!r:.80}; give a dictionary such as {{'jets': ['JES*', 'JER*']}}")

    def members(pattern: str) -> list[str]:
        if pattern in names:
            return [pattern]
        fitted = [] if pattern in model.groups else fitting(pattern, names)
        found = matching(pattern, [*names, *model.groups], "nuisance or group")
        return fitted or [name for group in found for name in model.groups[group]]

    positions = {}
    for key, patterns in groups.items():
        chosen = {
            name for p in ([patterns] if isinstance(patterns, str) else patterns) for name in members(p)
        }
        positions[str(key)] = [k for k, name in enumerate(names) if name in chosen]
    return positions


def breakdown(
    model: Fitting, groups: Mapping[str, Sequence[int]], posterior: Widths, likelihood: Widths
) -> Breakdown:
    """From the two ways to find the uncertainty with some nuisances frozen."""
    notes = [
        "A source's part is what freezing its nuisances takes from the total, in quadrature. Free parameters "
        "count as statistical. Correlated groups need not add up."
    ]
    sources: list[Widths | None] = [posterior, likelihood]

    @functools.cache
    def widths(frozen: tuple[int, ...]) -> list[Estimate | None]:
        found: list[Estimate | None] = []
        for k, (kind, size) in enumerate((("posterior", 1), ("likelihood", 2))):
            try:
                found.extend(source(frozen) if (source := sources[k]) else [None] * size)
            except RefpriorError as error:
                found += [None] * size
                sources[k] = sources[k] if frozen else None
                when = f" with {listed([model.names[j] for j in frozen], 3)} frozen" * bool(frozen)
                notes.append(f"The {kind} gives no figure{when}: {error}.")
        return found

    total = widths(())

    def part(name: str, frozen: Sequence[int]) -> Part:
        shares = map(_in_quadrature, total, widths(tuple(frozen)))
        return Part(name, tuple(model.names[k] for k in frozen), *shares)

    constrained = [k for k, sd in enumerate(model.prior_moments()[1]) if not math.isnan(sd)]
    systematic = part("systematic", constrained)
    statistical = Part("statistical", systematic.parameters, *widths(tuple(constrained)))
    parts = {name: part(name, frozen) for name, frozen in groups.items()}
    if any((value or 0) < 0 for own in (systematic, *parts.values()) for value in own[2:]):
        notes.append(
            "A negative part means that the interval came out wider with those nuisances frozen. Beyond the "
            "numerical error, that happens where they press the posterior against a bound of the strength."
        )
    return Breakdown(Part("total", (), *total), statistical, systematic, parts, tuple(notes))


def _in_quadrature(total: Estimate | None, rest: Estimate | None) -> Estimate | None:
    if total is None or rest is None:
        return None
    if total is rest:
        return Estimate(0.0)

    def root(value: float) -> float:
        return math.copysign(math.sqrt(abs(value)), value)

    square, error = total**2 - rest**2, 2 * math.hypot(total * total.error, rest * rest.error)
    return Estimate(root(square), max(abs(root(square + side * error) - root(square)) for side in (1, -1)))
