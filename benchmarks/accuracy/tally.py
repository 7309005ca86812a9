"""What every accuracy sweep shares: results beside their oracles, as a Markdown table by region."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from refprior import ComputationError, InputError


@dataclass
class _Region:
    errors: list[float] = field(default_factory=list)
    pulls: list[float] = field(default_factory=list)
    refusals: int = 0


class Tally:
    """Collects a sweep's results. A result outside its quoted error is a fault.

    For deterministic results the quoted error is a bound. For ``sampled`` ones it is a standard
    deviation: a fault is then a pull above ``most_pull``, and the table gives the pulls' mean and width.
    """

    def __init__(self, *, sampled: bool = False, most_pull: float = 4.5) -> None:
        self._sampled, self._most = sampled, most_pull if sampled else 1.0
        self._regions: dict[str, _Region] = defaultdict(_Region)
        self.faults: list[str] = []

    def add(
        self,
        region: str,
        case: object,
        result: float,
        truth: float,
        *,
        truth_error: float = 0.0,
        scale: float | None = None,
    ) -> None:
        """Compare an ``Estimate`` with the oracle's value. ``case`` says how to repeat it, such as a seed.

        The oracle's own error widens the allowance. Errors are shown relative to ``scale``, which is
        the true value unless given: pass 1 for absolute errors.
        """
        quoted = getattr(result, "error", 0.0)
        allowed = math.hypot(quoted, truth_error) if self._sampled else quoted + truth_error
        miss = 0.0 if result == truth else result - truth
        pull = miss / allowed if allowed else math.inf * miss if miss else 0.0
        self._regions[region].errors.append(abs(miss) / (abs(truth if scale is None else scale) or 1.0))
        self._regions[region].pulls.append(pull)
        if not abs(pull) <= self._most:
            self._fault(
                f"{region}, {case}: {result:.12g} ± {quoted:.2g}, but {truth:.12g} ± {truth_error:.2g}"
            )

    @contextmanager
    def attempt(self, region: str, case: object) -> Iterator[None]:
        """Count a refusal inside the block. Any other exception is a fault."""
        try:
            yield
        except (ComputationError, InputError) as refusal:
            self._regions[region].refusals += 1
            print(f"refused: {region}, {case}: {refusal}", file=sys.stderr, flush=True)
        except Exception as crash:
            self._fault(f"{region}, {case}: {crash!r}")

    def _fault(self, text: str) -> None:
        self.faults.append(text)
        print(f"FAULT: {text}", file=sys.stderr, flush=True)

    def table(self) -> str:
        """One row for each region, in alphabetical order."""
        columns = ["Region", "Cases", "Worst error", "Worst error / quoted"]
        columns += ["Mean pull", "Pull width"] * self._sampled + ["Refused"]
        rows = [columns, ["---"] * len(columns)]
        for name, region in sorted(self._regions.items()):
            pulls = np.array(region.pulls or [math.nan])
            figures = [f"{np.max(region.errors or [math.nan]):.1e}", f"{np.abs(pulls).max():.2f}"]
            if self._sampled:
                figures += [f"{pulls.mean():+.2f}", f"{pulls.std():.2f}"]
            shown = figures if region.pulls else ["–"] * len(figures)
            rows.append([name, f"{len(region.pulls):,}", *shown, str(region.refusals)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def finish(self) -> None:
        """Print the table and end the program, with status 1 if there was a fault."""
        print(f"{self.table()}\n\nFaults: {len(self.faults)}")
        sys.exit(bool(self.faults))
