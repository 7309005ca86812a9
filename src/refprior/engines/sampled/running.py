"""What every ladder does with its rungs: running their chains, and judging how well they join and mix."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import Sampling
from refprior.engines.sampled.allocation import BULK_DROP
from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.rung import Rung
from refprior.numerics import diagnostics
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import ordered_map

UNCOVERED = (2e-4, 1e-12)
"""The probability that may lie beyond the rungs, without and with the tails."""

_LEAST_OVERLAP = 0.3
# Two modes reach this when their odds go from 1:3 to 3:1.
_MOST_TURNOVER = 1.1


def run_rungs(
    rungs: Sequence[Rung],
    lengths: Mapping[Rung, int],
    restarts: Collection[Rung],
    sampling: Sampling,
    report: Callable[[float], None] | None = None,
) -> None:
    """Run the chains to these lengths, and new rungs to a first one. ``report`` is told the share added."""
    work = rungs[0].target.model.workspace().size
    wanted = [max(lengths.get(r, 0), r.length or _first_length(r, work, sampling)) for r in rungs]
    for index in range(1, len(rungs) - 1):
        if not rungs[index].length:
            # A rung put between long ones would otherwise swamp them with its error.
            wanted[index] = max(wanted[index], min(rungs[index - 1].length, rungs[index + 1].length) // 8 * 2)

    def advance(index: int) -> None:
        rungs[index].run_to(wanted[index], afresh=rungs[index] in restarts)
        for other in [*rungs[max(index - 1, 0) : index], *rungs[index + 1 : index + 2]]:
            rungs[index].seen_by(other)

    added = np.subtract(wanted, [rung.length for rung in rungs])
    ordered_map(
        advance,
        np.argsort(-added, kind="stable").tolist(),
        sampling.workers if added.sum() * work > 3e5 else 1,
        report and (lambda done: report(added.sum() / sum(wanted) * done)),
    )


def _first_length(rung: Rung, work: int, sampling: Sampling) -> int:
    """Small models afford longer chains for about what Python itself costs."""
    if not rung.target.model.priors:
        return 8
    affordable = min(8000 / work * min(0.01 / sampling.tolerance, 1.0), 32)
    # What only slices reach may be rare, and a run that never met it would understate its error.
    return 2 * max(int(affordable * (1 if rung.tuning.lines is None else 3)), 10)


def apart(rungs: Sequence[Rung], overlaps: Floats, drops: Floats) -> NDArray[np.bool_]:
    """For each rung and the next, at these drops, whether they need another between them."""
    needed = _LEAST_OVERLAP / (1 + np.minimum(drops, 40) / 20)
    # Where one mode takes over from another the log density has a kink, which interpolation can't see.
    turnovers = [
        max(lower.modes.turnover(upper.strength), upper.modes.turnover(lower.strength))
        for lower, upper in pairwise(rungs)
    ]
    return np.asarray(~(overlaps > needed) | (np.array(turnovers) > _MOST_TURNOVER))


def convergence(rungs: Sequence[Rung], bridges: Bridges, drops: Floats) -> dict[str, float]:
    """Figures for the rungs of the bulk, pooled after each is standardised."""
    bulk = [noise.series for noise, drop in zip(bridges.noises, drops, strict=True) if drop < BULK_DROP]
    scores = [(series - series.mean()) / max(series.std(), 1e-12) for series in bulk]
    halves = [np.split(series, 2, axis=1) for series in scores]
    pooled = np.concatenate([pair[half] for half in (0, 1) for pair in halves], axis=1)
    return {
        "r_hat": diagnostics.r_hat(pooled),
        "bulk_ess": round(diagnostics.bulk_ess(pooled)),
        "tail_ess": round(diagnostics.tail_ess(pooled)),
        "divergences": sum(rung.divergences for rung in rungs),
        "draws": sum(rung.log_densities.size for rung in rungs),
    }
