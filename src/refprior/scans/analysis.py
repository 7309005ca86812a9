"""What a scan computes at one point."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refprior.display.report import with_errors
from refprior.engines.select import PriorLike, as_model, as_prior
from refprior.errors import InputError, RefpriorError, as_own
from refprior.inference.evidence import significance_of
from refprior.models.protocol import Model
from refprior.scans.description import model_summary
from refprior.scans.fingerprints import fingerprint
from refprior.scans.folder import as_stored
from refprior.scans.grids import Loader
from refprior.scans.provenance import package_versions
from refprior.studies.limits import cls_limits_of, is_blind, limits_of


class Cores(NamedTuple):
    """What one point may use: threads for its long chains, and processes for its toys. None is all."""

    chains: int | None
    toys: int | None


@dataclass(frozen=True)
class Analysis:
    """What is computed at each point. ``expected`` holds the keywords of `expected_limits`, or is None."""

    prior: PriorLike
    credibility: float
    tolerance: float
    seed: int
    expected: dict[str, Any] | None
    significance: bool
    cls: bool = False

    def settings(self, prior_text: str | None) -> dict[str, Any]:
        """These choices as a scan stores them."""
        name = as_prior(self.prior).name
        return {
            "prior": name,
            "prior_text": prior_text or name,
            **{key: getattr(self, key) for key in ("credibility", "tolerance", "seed", "significance")},
            "expected": self.expected is not None,
            **(self.expected or {}),
            **({"cls": True} if self.cls else {}),
        }

    def figures(self, model: Model, observed: Any, cores: Cores) -> dict[str, Any]:
        """The JSON keys of one point: those of its parameter of interest, or of each under ``pois``."""
        if len(model.parameters_of_interest) < 2:
            return self._figures(model, observed, cores)
        names = [
            n
            for n in model.parameters_of_interest
            if model.of(n).null is not None or not is_blind(self.expected)
        ]
        found = {name: self._figures(model.of(name), observed, cores) for name in names or [model.parameter]}
        missing = [f"{name}: {reason}" for name, own in found.items() for reason in own.get("missing", ())]
        return {"pois": found} | ({"missing": missing} if missing else {})

    def _figures(self, model: Model, observed: Any, cores: Cores) -> dict[str, Any]:
        sampling: dict[str, Any] = {"tolerance": self.tolerance, "seed": self.seed, "workers": cores.chains}
        toys = None if self.expected is None else {**self.expected, "workers": cores.toys}
        limits = limits_of(model, observed, self.prior, self.credibility, toys, **sampling)
        figures = {**limits.as_dict(), "model": model_summary(model)}
        if limits.observed is None:
            # They otherwise come with the posterior.
            figures["notes"] = [*figures["notes"], *model.notes]
        if model.null is None and len(model.parameters_of_interest) > 1:
            return figures
        if self.cls:
            figures = _added(
                figures, "CLs limit", lambda: cls_limits_of(model, observed, self.credibility).as_dict()
            )
        if self.significance and (limit := limits.observed) is not None:
            figures = _added(figures, "significance", lambda: significance_of(limit.posterior).as_dict())
        if self.significance and toys is not None and not model.is_two_sided:
            from refprior.studies.excess import expected_excess

            seeded = {**toys, "seed": self.seed}
            figures = _added(
                figures,
                "expected significance",
                lambda: with_errors(expected_z=expected_excess(model, observed, self.prior, **seeded)),
            )
        return figures


def _added(figures: dict[str, Any], what: str, compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """The figures with further ones. If those fail the limits still stand, and ``missing`` says why."""
    try:
        more = compute()
    except Exception as error:
        reason = f"no {what}: {as_own(error)}"
        figures = {**figures, "missing": [*figures.get("missing", ()), reason]}
        more = {"notes": [f"There is {reason}."]}
    return {**more, **figures, "notes": list(dict.fromkeys([*figures["notes"], *more.get("notes", ())]))}


class Analysed(NamedTuple):
    """A point's figures, or None if their digest is the known one; and what was assumed in reading it."""

    figures: dict[str, Any] | None
    digest: str | None
    notes: Sequence[str]


def analyse_point(load: Loader, analysis: Analysis, known: str | None, cores: Cores) -> Analysed:
    """Read a point, and compute it unless its digest is the ``known`` one."""
    given, observed, notes = load()
    model = as_model(given)
    if observed is not None:
        observed = model.validate(observed)
    elif not is_blind(analysis.expected):
        raise InputError("there are no observed data; give them, or make the scan blind")
    # The code comes first: a trial value may fill a cache that it holds.
    code = fingerprint(model, observed, analysis, package_versions()["refprior"])
    digest = code and fingerprint(code, _trial_values(model, observed, analysis.prior))
    if digest is not None and digest == known:
        return Analysed(None, digest, notes)
    return Analysed(as_stored(analysis.figures(model, observed, cores)), digest, notes)


def _trial_values(model: Model, observed: Any, prior: PriorLike) -> list[str]:
    """Of a user's likelihood and prior, whose functions may read files or modules that no digest sees."""
    low, high = model.support
    strengths = [x for x in (low + 0.7, high - 0.7, (low + high) / 2, 0.7, -0.7, 7.0) if low < x < high]
    values: list[float] = []
    with np.errstate(all="ignore"):
        if observed is not None and model.as_bins() is None:
            with contextlib.suppress(RefpriorError):
                values += [model.log_likelihood(observed, x, model.central_nuisances()) for x in strengths]
        if (log_density := as_prior(prior).log_density) is not None:
            with contextlib.suppress(RefpriorError):
                values += list(log_density(np.array(strengths)))
    return [f"{value:.10g}" for value in values]
