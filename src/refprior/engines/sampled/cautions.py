"""What a reader must be told about a sampled posterior."""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.free_parameters import in_brief, priors_note
from refprior.engines.sampled.endings import FAR_CUT_OFF
from refprior.engines.sampled.ladder import Ladder
from refprior.models.priors import Free, GammaPrior, Normal, NuisancePrior, Uniform
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Scale
from refprior.numerics.arrays import Floats

# A posterior leans on a bound if this share of it lies within a quarter of its width from it.
_LEANING = 0.02
# A flat density has a width of 0.29 of its range, and k^-1/2 of 0.30.
_UNCONSTRAINED = 0.24
# Bounds hold a fit back if ln L gains this much without them.
_HELD_BACK = 0.01


def cautions(ladder: Ladder) -> tuple[str, ...]:
    """The model's own notes, the priors that were chosen for it, and whatever the result depends on."""
    target = ladder.problem.target
    model, notes = target.model, list(target.model.notes)
    pairs = zip(model.nuisance_names, model.priors, strict=True)
    notes += priors_note({name: prior for name, prior in pairs if isinstance(prior, Free)}, target.flat)
    if model.priors:
        notes += _bounds(ladder) + _against_profiling(ladder)
    top = f"{ladder.rungs[-1].strength:.3g}"
    if ladder.ending == "level":
        notes.append(
            f"The signal can vanish, so the posterior is formally improper. It is cut off at {top}; "
            f"a cut-off at {FAR_CUT_OFF} times the limit gives the same limit."
        )
    elif ladder.ending == "vanishing":
        notes.append(f"The signal can vanish, so above {top} the density is taken to fall as 1/strength².")
    elif ladder.ending == "lost":
        notes.append(f"The sampler could not follow the posterior above {top}, so it is extrapolated there.")
    if ladder.shortfall > 2.5:
        notes.append(
            "The far tails mix slowly, so a Z may have an error above 0.05; its quoted error says so."
        )
    return tuple(notes)


def binding_bounds(model: TemplateModel, counts: Floats) -> tuple[str, ...]:
    """The declared bounds on which the background-only fit sits, and beyond which it would be better."""
    from refprior.engines.profile.ensembles import fittable
    from refprior.engines.profile.fit import Likelihood

    model = fittable(model)
    widest = _widest_ranges(model)
    if np.array_equal(widest, model.bounds):
        return ()
    held = Likelihood(model, counts).null_fit
    touched = np.isclose(held.nuisances[:, None], model.bounds, 1e-9, 1e-12) & (widest != model.bounds)
    if held.value == math.inf or not touched.any():
        return ()
    priors = zip(model.nuisance_names, model.priors, held.nuisances, widest.tolist(), strict=True)
    wider = {name: _on_range(prior, value, *ends) for name, prior, value, ends in priors}
    released = TemplateModel(replace(model.spec, parameters={**model.spec.parameters, **wider}))
    fit = Likelihood(released, counts).fit(0.0, held.nuisances)
    if fit.value > held.value - _HELD_BACK:
        return ()
    passed = np.column_stack((fit.nuisances < model.bounds[:, 0], fit.nuisances > model.bounds[:, 1]))
    named = np.argwhere(touched & passed if (touched & passed).any() else touched)
    return tuple(f"{model.nuisance_names[j]} at {model.bounds[j, side]:g}" for j, side in named)


def _widest_ranges(model: TemplateModel) -> Floats:
    """Each nuisance's range if none were declared: only a factor that can't be negative ends, at zero."""
    factors: set[object] = set()
    for modifier in (m for c in model.spec.channels for sample in c.samples for m in sample.modifiers):
        if isinstance(modifier, Scale):
            factors.add(modifier.factor)
        elif isinstance(modifier, BinScale):
            factors.update(modifier.parameters)
    pairs = zip(model.nuisance_names, model.priors, strict=True)
    positive = np.array([name in factors or isinstance(prior, GammaPrior) for name, prior in pairs], bool)
    lows = np.where(positive & (model.bounds[:, 0] >= 0), 0.0, -math.inf)
    return np.column_stack((lows, np.full(len(lows), math.inf)))


def _on_range(prior: NuisancePrior, value: float, low: float, high: float) -> NuisancePrior:
    if isinstance(prior, Free | Uniform):
        return Free(value, low, high, power=0.0)
    return replace(prior, low=low, high=high) if isinstance(prior, Normal | GammaPrior) else prior


class _Profiled:
    """The posterior as it would be with the nuisances profiled, beside the real one.

    Every rung has both the integral over the nuisances and their highest density, so the posterior only needs
    weighting by the ratio.

    Attributes
    ----------
    limits, widths
        The 95% limit and half the central 68% interval: the real one, and then the profiled one.
    """

    def __init__(self, ladder: Ladder) -> None:
        posterior, strengths = ladder.posterior, np.array([rung.strength for rung in ladder.rungs])
        highest = np.array([max(peak.log_density for peak in rung.modes.peaks) for rung in ladder.rungs])
        self._grid, likelihood = np.exp(posterior.grid), posterior.curves[-1]
        ratios = np.interp(self._grid, strengths, highest - likelihood(strengths))
        self._log_profile = ratios + likelihood(self._grid)
        logs = ratios + np.log(np.maximum(posterior.masses, 1e-300))
        low, high, self.limits = np.transpose(
            [
                np.interp([0.16, 0.84, 0.95], (np.cumsum(masses) - masses / 2) / masses.sum(), self._grid)
                for masses in (posterior.masses, np.exp(logs - logs.max()))
            ]
        )
        self.widths = (high - low) / 2

    @property
    def rise(self) -> float:
        """By how many standard deviations of the strength profiling raises the limit."""
        return float((self.limits[1] - self.limits[0]) / self.widths.min())

    @property
    def levels_off(self) -> bool:
        """Whether both limits lie twice as far from the profile's peak as the point where it falls by 1.92.

        CLs stops near that point, whatever lies beyond. A log-concave likelihood, under a prior that doesn't
        rise, reaches at most ln(20) / 1.92 = 1.56 times as far.
        """
        peak = int(np.argmax(self._log_profile))
        distances = self._grid[peak:] - self._grid[peak]
        fallen = distances[self._log_profile[peak:] < self._log_profile[peak] - 1.92]
        return bool(fallen.size and self.limits.min() - self._grid[peak] > 2 * fallen[0])


def _against_profiling(ladder: Ladder) -> list[str]:
    """Why the limit may be far from that of CLs."""
    profiled, problem = _Profiled(ladder), ladder.problem
    notes = _mean_shift(ladder, profiled.rise)
    if profiled.levels_off and not (problem.prior.is_users or problem.companion or ladder.ending):
        notes.append(
            "The likelihood levels off at large strengths, where the nuisances can hide the signal. The "
            "limit rests on that tail, so it depends on the priors, and CLs can be several times lower."
        )
    return notes


def _mean_shift(ladder: Ladder, rise: float) -> list[str]:
    """The yields are simulated only where averaging over the nuisances has made a difference."""
    if not abs(rise) > 1:
        return []
    from refprior.models.inspection.means import mean_shift
    from refprior.models.inspection.variations import causes_of, oddities, template_rates

    model, limit = ladder.problem.target.model, math.exp(ladder.posterior.limit)
    # A free normalisation may start far from where the data put it.
    lowest, rates = ladder.rungs[0], template_rates(model)
    fitted = lowest.target.natural(lowest.peak.frame.centre)
    rates = replace(rates, centre=np.where(rates.predicted, rates.centre, fitted))
    if (shift := mean_shift(rates, limit, model.bin_name)) is None:
        return []
    direction = "lower" if rise > 0 else "higher"
    found = oddities(model, rates, limit, shift.nuisances)
    remedy = ", and --symmetrise same-side shows what those do" * any(o.kind == "same_side" for o in found)
    finding = shift.finding(
        causes_of(found),
        f"The limit is markedly {direction} than it would be with the nuisances profiled, as they are in "
        "CLs. They",
        f"The model is used as it is given. `refprior inspect` lists its uneven variations{remedy}.",
        direction=direction,
    )
    return [finding]


def _bounds(ladder: Ladder) -> list[str]:
    model, posterior = ladder.problem.target.model, ladder.posterior
    edges = np.log([rung.strength for rung in ladder.rungs])
    shares = np.bincount(
        np.searchsorted(0.5 * (edges[1:] + edges[:-1]), posterior.grid), posterior.masses, edges.size
    )
    parts = [
        (rung.positions(100), share)
        for rung, share in zip(ladder.rungs, shares, strict=True)
        if share > 0.005
    ]
    values = ladder.rungs[0].target.natural(np.concatenate([positions for positions, _ in parts]))
    weights = np.concatenate([np.full(len(positions), share / len(positions)) for positions, share in parts])
    weights /= weights.sum()
    widths = np.sqrt(weights @ (values - weights @ values) ** 2)
    near = [weights @ (np.abs(values - bound) < 0.25 * widths) > _LEANING for bound in model.bounds.T]
    loose, leaning = [], []
    for index in np.flatnonzero(near[0] | near[1]):
        name, prior, (low, high) = model.nuisance_names[index], model.priors[index], model.bounds[index]
        if isinstance(prior, Free) and widths[index] > _UNCONSTRAINED * (high - low):
            loose.append(name)
        else:
            sides = zip((low, high), (near[0][index], near[1][index]), strict=True)
            leaning += [
                f"{name} at {end:g}" for end, close in sides if close and _declared(prior, end, widths[index])
            ]
    notes = []
    if loose:
        notes.append(
            f"The data don't constrain {in_brief(loose)}, so the result may depend on the declared range; "
            "give a prior or freeze the value."
        )
    if leaning:
        notes.append(
            f"The posterior leans on a declared bound, which may affect the result: {in_brief(leaning)}."
        )
    return notes


def _declared(prior: NuisancePrior, bound: float, width: float) -> bool:
    """Zero is where a yield ends anyway, and a uniform prior's ends are part of the evidence."""
    return (
        isinstance(prior, Free | GammaPrior | Normal) and math.isfinite(bound) and abs(bound) > 1e-3 * width
    )
