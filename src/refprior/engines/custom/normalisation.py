"""Method 1's normalisation of the conditional prior, by its integral or by compact sets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refprior.engines.custom.curves import next_node
from refprior.errors import ComputationError, InputError
from refprior.models.custom import CustomModel
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.lagrange import interpolate

_FARTHEST = 22.0
_CONVERGENT = 0.1
_SIZES = (1e100, 1e50, 1e24, 1e14, 1e7, 1e4, 500.0, 250.0)


@dataclass(frozen=True)
class Profile:
    """The conditional prior at fixed nuisances, as a log density of the position on an axis."""

    nodes: Floats
    logs: Floats

    @property
    def growths(self) -> Floats:
        """The outward slopes at the two ends."""
        outer, inner = np.array([0, -1]), np.array([2, -3])
        return np.asarray((self.logs[outer] - self.logs[inner]) / abs(self.nodes[outer] - self.nodes[inner]))

    @property
    def is_proper(self) -> bool:
        """Whether the integral is finite."""
        return bool((self.growths < -_CONVERGENT).all())

    def log_integral(self, ends: Floats, growths: Floats) -> float:
        """The integral between two positions, with power laws of these slopes beyond the nodes."""
        first, last = np.clip(ends, self.nodes[0], self.nodes[-1])
        grid = np.linspace(first, last, 2001)
        logs = interpolate(self.nodes, self.logs, grid)
        parts = [logs.max() + math.log(np.trapezoid(np.exp(logs - logs.max()), grid) + 1e-300)]
        lengths = (ends - self.nodes[[0, -1]]) * np.array([-1, 1])
        for height, growth, length in zip(self.logs[[0, -1]], growths, lengths, strict=True):
            if length > 0 and growth == 0:
                parts.append(height + math.log(length))
            elif length > 0:
                rise = growth * length
                parts.append(height + max(rise, 0) + math.log(-math.expm1(-abs(rise)) / abs(growth)))
        return float(np.logaddexp.reduce(parts))


def trace_profile(log_prior: Callable[[float], float | None], axis: Unbounded, centre: float) -> Profile:
    """Follow a prior outward from a position until it is negligible, or out of reach."""
    known: dict[float, float] = {}

    def add(node: float) -> bool:
        log = log_prior(float(axis.value(node))) if axis.resolves(node) else None
        if log is not None and math.isfinite(log):
            known[node] = log + float(axis.log_slope(node))
        return node in known

    for offset in (0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6):
        if len(known) < 3:
            add(round(centre) + 1 / 3 + offset)
    if len(known) < 3:
        raise ComputationError(
            "the conditional prior cannot be followed over the support, so it cannot be normalised; "
            "give the model its information, or use prior='method2'"
        )
    for side in (0, 1):
        while True:
            nodes = np.array(sorted(known))
            if abs(nodes[-side] - centre) > _FARTHEST or known[nodes[-side]] < max(known.values()) - 9:
                break
            try:
                if not add(next_node(nodes, side, centre - 3 * (2 * side - 1))):
                    break
            except InputError:
                break
    return Profile(nodes := np.array(sorted(known)), np.array([known[node] for node in nodes]))


def log_normalisations(model: CustomModel, axis: Unbounded, profiles: list[Profile], rows: Floats) -> Floats:
    """ln K for each row of nuisances, up to a constant: the integral, or its limit over the compact sets."""
    growths = np.array([profile.growths for profile in profiles])
    divergent = np.median(growths, axis=0) >= -_CONVERGENT
    # An infinite integral has a limiting ratio only if all the nuisances share the power law.
    shared = np.median(growths, axis=0)
    shared = np.where(abs(shared) < _CONVERGENT, 0.0, shared)
    odd = np.where(divergent, abs(growths - shared) > _CONVERGENT, growths > -_CONVERGENT / 2)
    if (odd.mean(axis=0) > 0.25).any():
        raise ComputationError(
            "the conditional prior falls with a power of theta that depends on the nuisances, so its "
            "normalisation has no limit; use prior='method2', or a support with finite ends"
        )
    growths = np.where(divergent | odd, shared, growths)

    def integrals(ends: Floats) -> Floats:
        logs = np.array([p.log_integral(*rest) for p, *rest in zip(profiles, ends, growths, strict=True)])
        return np.asarray(logs - logs.mean()) if np.isfinite(logs).all() else logs

    if not divergent.any():
        return integrals(np.tile([-math.inf, math.inf], (len(rows), 1)))
    usable = []
    for size in _SIZES:
        ends = _set_ends(model, size, rows)
        if ends is not None and np.isfinite(logs := integrals(axis.position(ends))).all():
            usable.append((ends, logs))
        if len(usable) == 2:
            (outer, limit), (inner, before) = usable
            nested = (outer[:, 0] <= inner[:, 0]).all() and (outer[:, 1] >= inner[:, 1]).all()
            if nested and (outer != inner)[:, divergent].all() and np.std(limit - before) < 0.01:
                return limit
            break
    raise InputError(
        "compact_sets gives no limit: it must return finite (low, high) that leave out every end where the "
        "prior diverges, and that grow toward the whole support with size, such as (0, size / efficiency)"
    )


def _set_ends(model: CustomModel, size: float, rows: Floats) -> Floats | None:
    assert model.compact_sets is not None
    try:
        with np.errstate(all="ignore"):
            ends = np.array([model.compact_sets(size, **model.named(row)) for row in rows], float)
    except OverflowError:
        return None
    except (ArithmeticError, ValueError, TypeError) as error:
        raise InputError(
            f"compact_sets(size={size:g}, **nuisances) gave {error!r}; return (low, high)"
        ) from error
    return ends if ends.shape == (len(rows), 2) and (ends[:, 0] < ends[:, 1]).all() else None
