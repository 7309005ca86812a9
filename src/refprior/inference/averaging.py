"""The alternatives behind an averaged posterior, each with its weight."""

from dataclasses import dataclass
from typing import Any

from refprior.display.numbers import format_number
from refprior.display.report import with_errors
from refprior.inference.posteriors import Posterior
from refprior.numerics.estimate import Estimate


@dataclass(frozen=True)
class AlternativeLimit:
    """The upper limit that one alternative gives alone."""

    name: str
    weight: Estimate
    upper_limit: Estimate

    def row(self) -> tuple[str, str]:
        """As a line under the average's limit."""
        return f"  with {self.name}", f"{format_number(self.upper_limit)} (weight {self.weight:.3f})"

    def as_dict(self) -> dict[str, Any]:
        """The figures by name."""
        return {"name": self.name, **with_errors(weight=self.weight, upper_limit=self.upper_limit)}


def alternative_limits(post: Posterior, credibility: float) -> tuple[AlternativeLimit, ...]:
    """Empty unless the posterior is an average."""
    pairs = post.alternatives().items()
    return tuple(
        AlternativeLimit(name, weight, own.upper_limit(credibility)) for name, (weight, own) in pairs
    )
