"""What limits are quoted as: the strength, a theory's cross section, or the user's own quantity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from refprior.display.report import with_errors
from refprior.io.measurands import Measurand, PowerLaw
from refprior.scans.points import Point, parameter_of

_ON_STRENGTH = ("upper_limit", "expected_limits", "cls_limit", "cls_expected_limits")


class Quoted(NamedTuple):
    """A quantity that limits are on.

    Attributes
    ----------
    key
        The word for it in JSON's keys; empty for the strength.
    noun, symbol
        What a sentence calls it, and what a column or an axis does.
    side
        ``upper``; ``lower`` if it falls as the strength rises; or ``two-sided``.
    """

    key: str
    noun: str
    symbol: str
    unit: str = ""
    side: str = "upper"

    @property
    def heading(self) -> str:
        """The symbol with its unit."""
        return f"{self.symbol} [{self.unit}]" if self.unit else self.symbol

    @property
    def keys(self) -> dict[str, str]:
        """Its JSON keys, by those of the same limits on the strength."""
        forms = ("{}_limit", "expected_{}_limits", "cls_{}_limit", "cls_expected_{}_limits")
        own = [form.format(self.key) for form in forms] if self.key else _ON_STRENGTH
        return dict(zip(_ON_STRENGTH, own, strict=True))

    def converted(self, figures: Mapping[str, Any], law: PowerLaw) -> dict[str, Any]:
        """The limits on the strength among these figures, as limits on this quantity under its own keys."""
        found = {own: figures[key] for key, own in self.keys.items() if figures.get(key) is not None}
        return with_errors(
            **{key: law.bands(x) if isinstance(x, Sequence) else law.limit(x) for key, x in found.items()}
        )

    def view(self, points: Sequence[Point]) -> list[Point]:
        """The points with these limits in place of those on the strength, for listing and drawing."""
        return [
            replace(
                p,
                figures={
                    **p.figures,
                    **{k: p.figures[own] for k, own in self.keys.items() if own in p.figures},
                },
            )
            for p in points
        ]


STRENGTH = Quoted("", "the signal strength", "signal strength")
CROSS_SECTION = Quoted("cross_section", "the cross section", "σ")


def quoted(findings: Mapping[str, Mapping[str, Any]]) -> Quoted:
    """What a scan with these findings shows its limits as."""
    if "quantity" in findings:
        name, unit, side = (str(findings["quantity"].get(key, "")) for key in ("name", "unit", "side"))
        return Quoted("quantity", name, name, unit, side)
    if "theory" in findings:
        return CROSS_SECTION._replace(unit=findings["theory"].get("unit") or "")
    return unconverted(findings)


def unconverted(findings: Mapping[str, Mapping[str, Any]]) -> Quoted:
    """The scan's own parameter of interest, whatever its limits are quoted as."""
    if not (name := str((own := findings.get("interest", {})).get("name", ""))):
        return STRENGTH
    return Quoted("", name, name, side="two-sided" if own.get("two_sided") else "upper")


def interest_of(points: Sequence[Point]) -> dict[str, dict[str, Any]]:
    """The finding ``interest``, if the points name their parameter."""
    finding = {"name": parameter_of(points), "two_sided": any(point.is_two_sided for point in points)}
    return {"interest": finding} if finding["name"] else {}


def finding_of(quantity: Measurand, law: PowerLaw) -> dict[str, Any]:
    """How a result records its quantity."""
    side = "upper" if law.power > 0 else "lower"
    summary = f"Here {quantity.definition.strip()}, and the prior is on the signal strength r."
    return {
        "name": quantity.name,
        "unit": quantity.unit,
        "definition": quantity.definition,
        "side": side,
        "summary": summary,
    }
