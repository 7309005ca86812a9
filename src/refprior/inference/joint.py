"""The joint posterior of several parameters of interest."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import DRAW_BATCHES, Engine, PairLoss, Sampling
from refprior.engines.select import PriorLike, engine_for
from refprior.errors import InputError
from refprior.inference.fit import batches
from refprior.inference.intervals import Interval, IntervalKind, check_credibility
from refprior.inference.posteriors import Posterior
from refprior.inference.regions import Region, RegionKind, Relief
from refprior.inference.surfaces import DensitySurface, LossSurface, Surface
from refprior.models.names import matching
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.jackknife import error_of, leave_one_out
from refprior.numerics.parallel import generator, serial_blas

# The draws, times the square of the tolerance.
_DRAWS = 0.2
_FEWEST_DRAWS, _MOST_DRAWS = 2000, 200_000
_REGION_BATCHES = 8
_LISTED_PAIRS = 10


def joint_posterior(
    model: Model,
    observed: Any,
    prior: PriorLike = "method1",
    tolerance: float = 0.005,
    seed: int = 0,
    workers: int | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> "JointPosterior":
    """The posterior of a model's parameters of interest together. The arguments are those of `posterior`.

    Method 1's prior is the root of the determinant of their Fisher information, at fixed nuisances. A user's
    prior applies to each of them.

    References
    ----------
    Berger and Bernardo, Biometrika 79, 25 (1992).
    """
    return JointPosterior(engine_for(model, prior), observed, Sampling(tolerance, seed, workers, progress))


class JointPosterior(Result):
    """``joint[name]`` is one parameter's `Posterior`. Each part is computed when it is first asked for.

    Attributes
    ----------
    names
        The parameters of interest.
    """

    def __init__(self, engine: Engine, observed: Any, sampling: Sampling | None = None) -> None:
        self.engine, self.model, self.sampling = engine, engine.model, sampling or Sampling()
        self.given, self.observed = observed, self.model.validate(observed)
        self.names = tuple(self.model.parameters_of_interest)
        if len(self.names) < 2:
            raise InputError(
                "a joint posterior needs two parameters of interest or more; give --poi for each"
            )
        self._marginals: dict[str, Posterior] = {}
        self._losses: dict[tuple[str, str], PairLoss] = {}
        self._reliefs: dict[tuple[str, str, str], Relief] = {}

    def _named(self, name: str) -> str:
        return matching(name, self.names, "parameter of interest")[0]

    def __getitem__(self, name: str) -> Posterior:
        if (name := self._named(name)) not in self._marginals:
            self._marginals[name] = Posterior(self.engine.of(name), self.given, self.sampling)
        return self._marginals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    @property
    def standard_point(self) -> dict[str, float]:
        """Each parameter's null or, if it has none, its nominal value."""
        return dict(zip(self.names, map(float, self.model.standard_values), strict=True))

    @cached_property
    def draws(self) -> dict[str, Floats]:
        """The parameters of interest and then the nuisances by name, each by [chain, draw].

        For ArviZ, use ``arviz.dict_to_dataset(joint.draws)``.
        """
        first, size = self[self.names[0]], _DRAWS / self.sampling.tolerance**2
        size = DRAW_BATCHES * math.ceil(min(max(size, _FEWEST_DRAWS), _MOST_DRAWS) / DRAW_BATCHES)
        found = first.engine.joint_posterior(
            self.observed, first.marginal, first.density.ppf, size, self.sampling
        )
        series = dict(zip((self.names[0], *first.model.nuisance_names), found.series(), strict=True))
        return {name: series[name] for name in self.names} | series

    def _batches(self, names: Sequence[str], count: int) -> Floats:
        """By [batch, draw, parameter]."""
        return np.stack([self.draws[name].reshape(count, -1) for name in names], axis=-1)

    @cached_property
    def _correlations(self) -> Floats:
        draws = self._batches(self.names, DRAW_BATCHES)
        draws = draws - draws.mean(axis=(0, 1))
        kept = leave_one_out(DRAW_BATCHES)
        kept /= kept.sum(axis=1, keepdims=True)
        means = kept @ draws.mean(axis=1)
        squares = np.tensordot(kept, draws.swapaxes(1, 2) @ draws / draws.shape[1], 1)
        covariances = squares - means[:, :, None] * means[:, None]
        widths = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        return np.asarray(covariances / (widths[:, :, None] * widths[:, None]))

    @property
    def correlations(self) -> Floats:
        """The matrix of the parameters' correlations, in the order of `names`."""
        return np.asarray(self._correlations[0])

    @property
    def correlations_error(self) -> Floats:
        """Its numerical error."""
        return error_of(self._correlations)

    def correlation(self, first: str, second: str) -> Estimate:
        """That of two parameters."""
        place = tuple(self.names.index(self._named(name)) for name in (first, second))
        return Estimate(self.correlations[place], self.correlations_error[place])

    def pair(self, first: str | None = None, second: str | None = None) -> tuple[str, str]:
        """Two different parameters; by default the first ones."""
        given = [None if name is None else self._named(name) for name in (first, second)]
        spare = (name for name in self.names if name not in given)
        x, y = (name or next(spare) for name in given)
        if x == y:
            raise InputError(f"a region needs two different parameters, but both are {x}")
        return x, y

    def _loss(self, names: tuple[str, str]) -> PairLoss:
        if names not in self._losses:
            self._losses[names] = self.engine.pair_loss(self.observed, names, self._batches(names, 1)[0])
        return self._losses[names]

    def region(
        self,
        first: str | None = None,
        second: str | None = None,
        credibility: float = 0.95,
        kind: RegionKind | None = None,
    ) -> Region:
        """A credible region for two parameters; by default the first ones.

        Parameters
        ----------
        kind
            ``"intrinsic"`` holds the points of least expected loss, and is the same in any parametrisation.
            ``"hpd"`` holds the points of highest density. The first is the default, but needs a binned model.
        """
        check_credibility(credibility)
        kind = kind or ("intrinsic" if self.model.as_bins() else "hpd")
        if kind not in ("intrinsic", "hpd"):
            raise InputError(f"kind is {kind!r}; choose 'intrinsic' or 'hpd'")
        names = self.pair(first, second)
        with serial_blas:
            if (key := (*names, kind)) not in self._reliefs:
                draws, marginals = self._batches(names, _REGION_BATCHES), [self[n].density for n in names]
                surface: Surface = (
                    DensitySurface(draws, marginals, generator(self.sampling.seed, 10))
                    if kind == "hpd"
                    else LossSurface(draws, marginals, self._loss(names))
                )
                self._reliefs[key] = Relief(surface, draws, marginals)
            return self._reliefs[key].region(names, credibility, kind, self)

    def brc(self, first: str | None = None, second: str | None = None) -> Estimate:
        """The joint Bayesian reference criterion: the expected intrinsic loss of two parameters' nulls.

        It is about 2 when the nulls are true, which is twice as much as for one parameter.
        """
        names = self.pair(first, second)
        if lacking := [name for name in names if self[name].model.null is None]:
            raise InputError(f"{lacking[0]} has no null value to test; give it one with --null")
        loss, null = self._loss(names), np.array([[self.standard_point[name] for name in names]])
        losses = loss.intrinsic(self._batches(names, 1)[0], null)
        if not np.isfinite(losses).all():
            return Estimate(math.inf)
        value, error = batches.mean(losses)[:, 0]
        return Estimate(value, math.hypot(error, loss.accuracy * value))

    def intervals(self, credibility: float = 0.68, kind: IntervalKind | None = None) -> dict[str, Interval]:
        """Each parameter's own interval. By default it is the central one if the parameter is two-sided.

        Otherwise it is the HPD interval, since a central one could never hold a null at the end of the range.
        """
        usual: dict[bool, IntervalKind] = {True: "central", False: "hpd"}
        return {
            n: self[n].interval(credibility, kind or usual[self[n].model.is_two_sided]) for n in self.names
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on assumptions and cautions."""
        return self[self.names[0]].notes

    def context(self) -> dict[str, Any]:
        """What every result of this posterior states beside its figures."""
        return {"prior": self.engine.prior.name, "notes": list(self.notes)}

    def report_of(
        self, title: str, rows: Sequence[Sequence[str]], header: Sequence[str] = (), notes: Sequence[str] = ()
    ) -> Report:
        """A result's report, with this posterior's prior and notes."""
        return Report(f"{title} ({self.engine.prior.title})", rows, header, "", (*notes, *self.notes))

    def report(self) -> Report:
        narrow, wide = self.intervals(0.68), self.intervals(0.95)
        rows = [
            (
                name,
                format_number(self[name].median(), 4),
                narrow[name].text(4),
                wide[name].text(4),
                wide[name].kind_name,
            )
            for name in self.names
        ]
        pairs = [(a, b) for k, a in enumerate(self.names) for b in self.names[k + 1 :]]
        pairs.sort(key=lambda pair: -abs(self.correlation(*pair)))
        found = [f"{a} and {b} {format_number(self.correlation(a, b), 2)}" for a, b in pairs[:_LISTED_PAIRS]]
        note = f"{'Largest c' if len(pairs) > _LISTED_PAIRS else 'C'}orrelations: {'; '.join(found)}."
        header = "Parameter", "Median", "68% interval", "95% interval", "Kind"
        return self.report_of("Joint posterior", rows, header, [note])

    def as_dict(self) -> dict[str, Any]:
        """The figures by name."""

        narrow, wide = self.intervals(0.68), self.intervals(0.95)
        pois = {
            name: with_errors(
                median=self[name].median(), pieces_68=narrow[name].pieces, pieces_95=wide[name].pieces
            )
            | {"kind": wide[name].kind}
            for name in self.names
        }
        return {
            "pois": pois,
            "correlations": self.correlations,
            "correlations_error": self.correlations_error,
            **self.context(),
        }
