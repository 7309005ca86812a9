"""The result of a fit, with the strength free or without a signal."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import Engine, Sampling
from refprior.errors import InputError, RefpriorError
from refprior.inference.fit import tables
from refprior.inference.fit.binning import Choice, has_masked_signal
from refprior.inference.fit.breakdown import ONE_SIGMA_TAIL, Breakdown, breakdown, group_members, half_width
from refprior.inference.fit.maximum import FittedValue, Impact, MaximumLikelihood
from refprior.inference.fit.profile import LikelihoodProfile, likelihood_profile
from refprior.inference.fit.source import Source
from refprior.inference.fit.yields import Stage, Yields, check_stage, sample_yields
from refprior.inference.posteriors import Posterior
from refprior.models.cells import numbered
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

_SHOWN, _MOST_NAMED = 20, 8
_LARGE_PULL, _NOISE = 2.0, 3.0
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

    A background-only fit has no ``posterior``, no strength among its draws, and no impacts.

    Attributes
    ----------
    means, sds
        Of each nuisance's posterior.
    pulls, constraints
        The mean's shift, and the width, over the prior's width; None for a free parameter.
    impacts
        The change of the strength's mean when a nuisance is one posterior width higher, by a straight line.
    up_down_impacts
        The same for a width higher and a width lower, by a parabola.
    correlations
        Between the strength, which comes first, and the nuisances.
    p_value
        The posterior-predictive probability of a Poisson deviance at least as large as the one observed.
        Like ``yields`` it covers the parts that have bins or events, and is None if a model has none.
        Masked bins are left out of both.
    draws
        By name, then [chain, draw]. For ArviZ, use ``arviz.dict_to_dataset(summary.draws)``.
    """

    names: tuple[str, ...]
    means: tuple[Estimate, ...]
    sds: tuple[Estimate, ...]
    pulls: tuple[Estimate | None, ...]
    constraints: tuple[Estimate | None, ...]
    impacts: tuple[Estimate, ...]
    up_down_impacts: tuple[Impact, ...]
    correlations: Floats
    p_value: Estimate | None
    draws: dict[str, Floats]
    diagnostics: Mapping[str, float]
    posterior: Posterior | None
    _yields: Yields
    _source: Source

    @property
    def engine(self) -> Engine:
        """The model and the prior."""
        return self._source.engine

    @property
    def sampling(self) -> Sampling:
        """The seed and the tolerance."""
        return self._source.sampling

    @property
    def parameter(self) -> str:
        """The name of the parameter that stands as the strength, if it has one."""
        return self.engine.model.parameter

    @cached_property
    def strength(self) -> FittedValue | None:
        """The posterior's median, and the distances from it to the ends of the central 68.27% interval."""
        if self.posterior is None:
            return None
        low, middle, high = map(self.posterior.ppf, (ONE_SIGMA_TAIL, 0.5, 1 - ONE_SIGMA_TAIL))
        sides = (Estimate(abs(end - middle), math.hypot(end.error, middle.error)) for end in (high, low))
        return FittedValue(middle, *sides)

    @property
    def likelihood(self) -> MaximumLikelihood:
        """The maximum-likelihood fit, made on first use. If there is none, the error says why."""
        if isinstance(found := self._source.maximum, RefpriorError):
            raise type(found)(f"there is no maximum-likelihood fit, because {found}") from found
        return found

    @property
    def has_likelihood(self) -> bool:
        """Whether `likelihood` can be had."""
        return not isinstance(self._source.maximum, RefpriorError)

    @cached_property
    def profile(self) -> LikelihoodProfile:
        """−2 Δ ln L against the strength, made on first use: its ``strengths`` and ``values``."""
        return likelihood_profile(self.likelihood, self.engine.model.parameter)

    @cached_property
    def yields(self) -> tuple[BinYield, ...]:
        """The posterior's sums in each bin that is fitted. `sample_yields` has more."""
        bins = [(own, k) for own in self._yields.channels for k in np.flatnonzero(~own.masked).tolist()]
        rows = []
        for name, (own, k) in zip(numbered(own.labels[k] for own, k in bins), bins, strict=True):
            signal, background, total = (
                (Estimate(p.values[k], p.values_error[k]), Estimate(p.sds[k], p.sds_error[k]))
                for p in (own.signal, own.background, own.total)
            )
            rows.append(BinYield(name, float(own.counts[k]), signal[0], *background, *total))
        return tuple(rows)

    def sample_yields(
        self, stage: Stage = "posterior", channels: str | Sequence[str] = (), bins: Any = None
    ) -> Yields:
        """Each sample's yields with their uncertainties, in every channel, masked ones included.

        Parameters
        ----------
        stage
            ``"prefit"``, ``"posterior"`` or ``"likelihood"``.
        channels
            Names or wildcards; by default all.
        bins
            A number of bins or their edges, or a dictionary of those by channel or wildcard. Events are
            counted in them. Bins without edges get these, and other bins are joined.
        """
        check_stage(stage)
        source, with_signal = self._source, self.posterior is not None
        if stage == "posterior" and not channels and bins is None and self._yields.channels:
            return self._yields
        if stage == "prefit":
            spread = source.prefit_spread(source.fitting.nominal_strength * with_signal)
        else:
            spread = (
                source.posterior_spread()
                if stage == "posterior"
                else source.likelihood_spread(self.likelihood)
            )
        spreads = [spread, *source.masked_spreads(spread)]
        choice, seed = Choice(channels, bins, source.hidden), source.sampling.seed
        return sample_yields(source.engine.model, source.given, stage, spreads, choice, seed, with_signal)

    def breakdown(self, groups: Mapping[str, str | Sequence[str]] | None = None) -> Breakdown:
        """The strength's uncertainty as a statistical and a systematic part, and by group.

        Each part takes a further posterior.

        Parameters
        ----------
        groups
            For each group's name, its nuisances: names, wildcards or a card's groups. By default, the card's.
        """
        posterior, source = self.posterior, self._source
        if posterior is None:
            raise InputError("a background-only fit has no strength whose uncertainty could be broken down")

        def of_posterior(frozen: Sequence[int]) -> list[Estimate]:
            if not frozen:
                return [half_width(posterior)]
            picked = {k: source.commonest(k) for k in frozen}
            values = {self.names[k]: self.means[k] if own is None else own for k, own in picked.items()}
            width = source.frozen_width(values)
            # The means' errors move the frozen posterior, which changes its width by less than that move.
            moves = (self.impacts[k] * self.means[k].error / max(self.sds[k], 1e-300) for k in frozen)
            return [Estimate(width, math.hypot(width.error, *moves))]

        members = group_members(source.fitting, groups)
        found = breakdown(
            source.fitting, members, of_posterior, lambda own: self.likelihood.frozen_errors(own)
        )
        return replace(found, parameter=posterior.model.parameter)

    @property
    def verdict(self) -> str:
        """What the p-value says of the fit, in words that hold for every value within twice its error."""
        if self.p_value is None:
            return "the model has no bins or events by which to judge the fit"
        p, margin = self.p_value, 2 * self.p_value.error
        worse, better = (_VERDICTS[bisect.bisect(_VERDICT_EDGES, end)] for end in (p - margin, p + margin))
        return worse if worse == better else f"within its error, between “{worse}” and “{better}”"

    @property
    def conclusion(self) -> str:
        """The p-value with the verdict, and any large pulls, as sentences."""
        if self.p_value is None:
            text = f"There is no p-value: {self.verdict}."
        else:
            text = f"The posterior-predictive p-value is {_p_text(self.p_value)}: {self.verdict}."
        if not (pulled := [f"{name} ({pull:+.1f})" for name, pull in self.large_pulls.items()]):
            return text
        more = f" and {len(pulled) - _MOST_NAMED} more" * (len(pulled) > _MOST_NAMED)
        named = ", ".join(pulled[:_MOST_NAMED])
        return f"{text} Check what is pulled by more than {_LARGE_PULL:g} prior widths: {named}{more}."

    @property
    def title(self) -> str:
        """What kind of fit this is."""
        return self.posterior.engine.prior.title if self.posterior else "background only"

    @property
    def notes(self) -> list[str]:
        """Sentences on assumptions and cautions."""
        found = self._source.maximum
        absent = f"There is no maximum-likelihood fit, because {found}."
        notes = [*(self.posterior.notes if self.posterior else self._source.null_notes())]
        if self.posterior and has_masked_signal(self.engine.model):
            notes.append(
                "The signal lies almost wholly in masked or blinded data, so its yields there are an "
                "extrapolation that little measures. A background-only fit predicts those data."
            )
        notes += [absent] if isinstance(found, RefpriorError) else found.notes
        if self.draws:
            notes.append(
                f"Convergence: largest R-hat {self.diagnostics['r_hat']:.3f}, least effective sample size "
                f"{self.diagnostics['bulk_ess']:.0f}, of {self.diagnostics['draws']:.0f} draws."
            )
        if self.p_value is not None:
            notes.append(
                "The p-value uses the data twice, which draws it towards a half and can hide a poor fit."
            )
        return notes

    def ranking(self, stage: Stage = "posterior") -> list[int]:
        """The nuisances' positions by falling impact. Without a signal, free ones lead and pulls decide.

        The stage ``"likelihood"`` ranks by its own impacts. Otherwise the larger kind of impact decides, each
        as a share of its own uncertainty on the strength, and the posterior's less three numerical errors.
        """
        check_stage(stage, ("posterior", "likelihood"))
        sizes: list[Any]
        if self.strength is None:
            pulls = self.pulls if stage == "posterior" else self.likelihood.pulls
            sizes = [math.inf if pull is None else abs(pull) for pull in pulls]
        elif stage == "likelihood":
            sizes = _shares(self.likelihood.impacts, self.likelihood.strength, 0.0)
        else:
            sizes = _shares(self.up_down_impacts, self.strength, _NOISE)
            if self.has_likelihood:
                sizes = list(map(max, sizes, _shares(self.likelihood.impacts, self.likelihood.strength, 0.0)))
        return sorted(range(len(self.names)), key=lambda k: -sizes[k])

    @property
    def large_pulls(self) -> dict[str, Estimate]:
        """By falling size, the pulls beyond 2: the larger of the posterior's and the likelihood's."""
        kinds = [self.pulls, *([self.likelihood.pulls] if self.has_likelihood else [])]
        found = [
            (name, pull)
            for own in kinds
            for name, pull in zip(self.names, own, strict=True)
            if pull is not None and abs(pull) > _LARGE_PULL
        ]
        largest: dict[str, Estimate] = {}
        for name, pull in sorted(found, key=lambda pair: -abs(pair[1])):
            largest.setdefault(name, pull)
        return largest

    def leading(self, most: int = _SHOWN, stage: Stage = "posterior") -> list[int]:
        """The first ``most`` positions of the `ranking`, and then those of any other `large_pulls`."""
        pulled = self.large_pulls
        return [k for rank, k in enumerate(self.ranking(stage)) if rank < most or self.names[k] in pulled]

    def report(self, most: int = _SHOWN, others: Sequence["FitSummary"] = ()) -> Report:
        """The strength and `leading` nuisances. ``others`` are the fits of more parameters of interest."""
        shown = self.leading(most)
        rows, header = tables.parameter_rows(self, shown)
        # To this fit the other parameters of interest are nuisances, but each has a better row in its own.
        further = [tables.parameter_rows(other, ())[0][0] for other in others]
        names = {row[0] for row in further}
        rows = [*rows[:1], *further, *(row for row in rows[1:] if row[0] not in names)]
        notes = [tables.parameter_note(self, bool(others)), *self.notes]
        if hidden := len(self.names) - len(shown):
            reason = "impact" if self.posterior else "pull"
            notes.insert(0, f"{hidden} parameters of smaller {reason} are not shown; the JSON has them.")
        return Report(f"Fit ({self.title})", rows, header if rows else (), self.conclusion, notes)

    def impacts_report(self, most: int = _SHOWN) -> Report:
        """The impacts of the ``most`` nuisances that lead the ranking."""
        if self.posterior is None:
            raise InputError("a background-only fit has no strength, so the nuisances have no impacts")
        return tables.impacts(self, self.ranking()[:most])

    def yields_report(self) -> Report:
        """The posterior yields by sample, as a table."""
        return self._yields.report()

    def as_dict(self) -> dict[str, Any]:
        """The figures by name, without the draws."""
        context = self.posterior.context() if self.posterior else {"prior": self._source.engine.prior.name}
        return {
            "background_only": self.posterior is None,
            **tables.parameters_as_dict(self),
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
            "large_pulls": list(self.large_pulls),
            **context,
            "notes": self.notes,
            "diagnostics": dict(self.diagnostics),
        }


def _shares(impacts: Sequence[Impact | None], strength: FittedValue | None, doubt: float) -> list[float]:
    """Each larger side, less ``doubt`` numerical errors, over the strength's uncertainty."""
    assert strength is not None
    width = max((strength.above + strength.below) / 2, 1e-300)
    sizes = ([abs(side) - doubt * side.error for side in own or () if side is not None] for own in impacts)
    return [max(own, default=0.0) / width for own in sizes]


def _p_text(p: Estimate) -> str:
    """Where no draw fell on one side the error is one draw's share, and three of those bound p at 95%."""
    if p <= 0:
        return f"below {3 * p.error:.2g}"
    return f"within {3 * p.error:.2g} of 1" if p >= 1 else format_number(p, 3)
