"""What the data say about the nuisance parameters, and how well the model describes them.

Means over joint posterior draws, with control variates, and errors from batch means. The fit is judged
by a posterior-predictive p-value: Gelman, Meng and Stern, Statistica Sinica 6, 733 (1996).
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import DRAW_BATCHES, JointDraws
from refprior.errors import InputError
from refprior.inference.posteriors import Posterior
from refprior.numerics import diagnostics
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

_SHOWN = 20
_VERDICT_EDGES = (0.01, 0.05, 0.1, 0.99)
_VERDICTS = (
    "the model describes the data poorly",
    "there is evidence of a poor fit",
    "there is a hint of a poor fit",
    "no sign of a poor fit",
    "the data lie closer to the model than counts should",
)


class BinYield(NamedTuple):
    """One bin's count, and its expectation's posterior means and widths. Signal includes the strength."""

    name: str
    observed: float
    signal: Estimate
    background: Estimate
    background_sd: Estimate
    total: Estimate
    total_sd: Estimate


@dataclass(frozen=True, repr=False, eq=False)
class FitSummary(Result):
    """The joint posterior of the strength and the nuisances. The tuples follow ``names``.

    Attributes
    ----------
    means, sds
        Of each nuisance's posterior.
    pulls, constraints
        The mean's shift, and the width, over the prior's width; None for a free parameter.
    impacts
        The change of the strength's mean when a nuisance is one posterior width higher.
    correlations
        Between the strength, which comes first, and the nuisances.
    p_value
        The posterior-predictive probability of a Poisson deviance at least as large as the one observed.
        Like ``yields`` it covers the parts that have bins or events, and is None if a model has none.
    draws
        By name, then [chain, draw]. For ArviZ, use ``arviz.dict_to_dataset(summary.draws)``.
    """

    names: tuple[str, ...]
    means: tuple[Estimate, ...]
    sds: tuple[Estimate, ...]
    pulls: tuple[Estimate | None, ...]
    constraints: tuple[Estimate | None, ...]
    impacts: tuple[Estimate, ...]
    correlations: Floats
    yields: tuple[BinYield, ...]
    p_value: Estimate | None
    draws: dict[str, Floats]
    diagnostics: Mapping[str, float]
    posterior: Posterior

    @property
    def verdict(self) -> str:
        """What the p-value says of the fit, in words that hold for every value within twice its error."""
        if self.p_value is None:
            return "the model has no bins or events by which to judge the fit"
        p, margin = self.p_value, 2 * self.p_value.error
        worse, better = (_VERDICTS[bisect.bisect(_VERDICT_EDGES, end)] for end in (p - margin, p + margin))
        return worse if worse == better else f"within its error, between “{worse}” and “{better}”"

    def report(self) -> Report:
        columns = self.means, self.sds, self.pulls, self.constraints, self.impacts
        ranked = sorted(range(len(self.names)), key=lambda index: -abs(self.impacts[index]))
        # A strong pull matters even where its impact is small.
        shown = [k for rank, k in enumerate(ranked) if rank < _SHOWN or abs(self.pulls[k] or 0) > 2]
        rows = []
        for k in shown:
            # A mean far from zero, such as a mass, needs digits down to its width.
            digits = 3 + int(math.log10(max(abs(self.means[k]) / max(self.sds[k], 1e-300) / 10, 1)) + 0.99)
            cells = ("free" if c[k] is None else format_number(c[k], 3) for c in columns[1:])
            rows.append([self.names[k], format_number(self.means[k], min(digits, 12)), *cells])
        notes = [
            "The impact is the change of the strength's mean for one posterior width of the parameter.",
            *self.posterior.notes,
            f"Convergence: largest R-hat {self.diagnostics['r_hat']:.3f}, least effective sample size "
            f"{self.diagnostics['bulk_ess']:.0f}, of {self.diagnostics['draws']:.0f} draws.",
        ]
        if hidden := len(ranked) - len(shown):
            notes.insert(
                0, f"{hidden} parameters of smaller impact are left out; the JSON has them, and the yields."
            )
        conclusion = f"There is no p-value: {self.verdict}."
        if self.p_value is not None:
            conclusion = f"The posterior-predictive p-value is {_p_text(self.p_value)}: {self.verdict}."
            notes.append(
                "The p-value uses the data twice, which draws it towards a half and can hide a poor fit."
            )
        return Report(
            f"Nuisance parameters ({self.posterior.engine.prior.title})",
            rows,
            ("Parameter", "Mean", "Width", "Pull", "Constraint", "Impact") if rows else (),
            conclusion,
            notes,
        )

    def yields_report(self) -> Report:
        """The posterior yields as a table."""
        rows = [
            [row.name, f"{row.observed:g}", *(format_number(v, 4) for v in row[2:])] for row in self.yields
        ]
        header = ("Bin", "Observed", "Signal", "Background", "Width", "Total", "Width")
        return Report("Posterior yields", rows, header)

    def as_dict(self) -> dict[str, Any]:
        """The figures by name, without the draws."""
        columns = zip(
            self.names, self.means, self.sds, self.pulls, self.constraints, self.impacts, strict=True
        )
        keys = ("mean", "sd", "pull", "constraint", "impact")
        return {
            "parameters": [
                {"name": n, **with_errors(**dict(zip(keys, rest, strict=True)))} for n, *rest in columns
            ],
            "correlations": {"names": list(self.draws), "matrix": self.correlations},
            "yields": [
                {
                    "bin": row.name,
                    "observed": row.observed,
                    **with_errors(**dict(zip(row._fields[2:], row[2:], strict=True))),
                }
                for row in self.yields
            ],
            **with_errors(p_value=self.p_value),
            "verdict": self.verdict,
            **self.posterior.context(),
            "diagnostics": dict(self.diagnostics),
        }


def _p_text(p: Estimate) -> str:
    """Where no draw fell on one side the error is one draw's share, and three of those bound p at 95%."""
    if p <= 0:
        return f"below {3 * p.error:.2g}"
    return f"within {3 * p.error:.2g} of 1" if p >= 1 else format_number(p, 3)


def fit_summary(posterior: Posterior, draws: int = 4000) -> FitSummary:
    """Pulls, constraints, correlations, impacts, yields and goodness of fit.

    The events of an unbinned model are put in bins for the yields and the goodness of fit only. A custom
    model adds nothing to those two.

    Parameters
    ----------
    draws
        The least number of joint draws, shared between four chains. More are made if the chains need it.
    """
    if not 200 <= draws <= 10_000_000:
        raise InputError(f"draws is {draws}; give a whole number from 200 to 10,000,000")
    size = DRAW_BATCHES * math.ceil(draws / DRAW_BATCHES)
    fit = posterior.engine.joint_posterior(
        posterior.observed, posterior.marginal, posterior.ppf, size, posterior.sampling
    )
    joint, counts = fit.draws, fit.counts
    strengths, nuisances = joint.strengths[..., None], joint.nuisances
    signal = strengths * joint.signal
    totals = np.maximum(signal + joint.background, 0.0)
    # Where a total can turn negative the density ends at a wall, and the controls' means aren't zero.
    walled = ((counts == 0) & ~fit.clipped_bins & (joint.background < 0).any(axis=(0, 1))).any()
    offsets = nuisances - nuisances.mean(axis=(0, 1))
    slopes = (offsets * joint.controls).sum(axis=(0, 1)) / np.maximum(
        (joint.controls**2).sum(axis=(0, 1)), 1e-300
    )
    quiet = nuisances - (0 if walled else slopes * joint.controls)
    means, sds = _mean(quiet), _width(nuisances)

    def in_prior_widths(values: Sequence[Estimate], shift: bool) -> tuple[Estimate | None, ...]:
        return tuple(
            None if math.isnan(sd) else Estimate((value - shift * mean) / sd, value.error / sd)
            for value, (mean, sd) in zip(values, fit.prior_moments, strict=True)
        )

    everything = np.concatenate((strengths, nuisances), axis=2)
    scores = everything - everything.mean(axis=(0, 1))
    scores /= np.maximum(scores.std(axis=(0, 1)), 1e-300)
    rows = scores.reshape(joint.strengths.size, -1)
    toys = generator(posterior.sampling.seed, 7).poisson(totals)
    (p_value,) = _mean((_deviance(toys, totals) >= _deviance(counts, totals))[..., None].astype(float))
    columns = _mean(signal), _mean(joint.background), _width(joint.background), _mean(totals), _width(totals)
    names = fit.names
    name = "strength" + "_" * ("strength" in names)
    return FitSummary(
        names,
        means,
        sds,
        in_prior_widths(means, shift=True),
        in_prior_widths(sds, shift=False),
        _mean((strengths - strengths.mean()) * (quiet - means) / np.maximum(sds, 1e-300)),
        rows.T @ rows / len(rows),
        tuple(BinYield(fit.bin_names[i], float(n), *(c[i] for c in columns)) for i, n in enumerate(counts)),
        Estimate(p_value, max(p_value.error, 1 / len(rows))) if len(counts) else None,
        dict(zip((name, *names), np.moveaxis(everything, 2, 0), strict=True)),
        MappingProxyType(_figures(joint)),
        posterior,
    )


def _figures(joint: JointDraws) -> dict[str, float]:
    series = joint.series()
    sizes = {f.__name__: round(min(map(f, series))) for f in (diagnostics.bulk_ess, diagnostics.tail_ess)}
    return {"r_hat": max(map(diagnostics.r_hat, series)), **sizes, "draws": joint.strengths.size}


def _by_batches(values: Floats, finish: Callable[[Floats], Floats]) -> tuple[Estimate, ...]:
    """A function of each column's mean, with its error from consecutive batches of draws."""
    batches = values.reshape(
        DRAW_BATCHES, values.shape[0] * values.shape[1] // DRAW_BATCHES, values.shape[2]
    ).mean(axis=1)
    means, errors = batches.mean(axis=0), batches.std(axis=0, ddof=1) / math.sqrt(DRAW_BATCHES)
    errors = np.maximum(errors, values.std(axis=(0, 1)) / math.sqrt(values.shape[0] * values.shape[1]))
    return tuple(map(Estimate, finish(means), finish(means + errors) - finish(means)))


def _mean(values: Floats) -> tuple[Estimate, ...]:
    return _by_batches(values, np.asarray)


def _width(values: Floats) -> tuple[Estimate, ...]:
    return _by_batches((values - values.mean(axis=(0, 1))) ** 2, np.sqrt)


def _deviance(counts: Any, means: Floats) -> Floats:
    from scipy.special import kl_div

    return np.asarray(2 * kl_div(counts, means).sum(axis=-1))
