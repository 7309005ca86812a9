"""What a scan computes at one point."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.report import with_errors
from refprior.engines.select import PriorLike, as_prior
from refprior.errors import InputError, RefpriorError, as_own
from refprior.inference.evidence import significance_of
from refprior.models.custom import CustomModel
from refprior.models.protocol import Model
from refprior.scans.description import model_summary
from refprior.scans.fingerprints import fingerprint
from refprior.scans.folder import as_stored
from refprior.scans.grids import Loader
from refprior.scans.provenance import package_versions
from refprior.studies.limits import is_blind, limits_of


@dataclass(frozen=True)
class Analysis:
    """What is computed at each point. ``expected`` holds the keywords of `expected_limits`, or is None."""

    prior: PriorLike
    credibility: float
    tolerance: float
    seed: int
    expected: dict[str, Any] | None
    significance: bool

    def settings(self, prior_text: str | None) -> dict[str, Any]:
        """These choices as a scan stores them."""
        name = as_prior(self.prior).name
        return {
            "prior": name,
            "prior_text": prior_text or name,
            **{key: getattr(self, key) for key in ("credibility", "tolerance", "seed", "significance")},
            "expected": self.expected is not None,
            **(self.expected or {}),
        }

    def figures(self, model: Model, observed: Any, workers: int | None) -> dict[str, Any]:
        """The JSON keys of one point."""
        sampling: dict[str, Any] = {"tolerance": self.tolerance, "seed": self.seed, "workers": workers}
        limits = limits_of(model, observed, self.prior, self.credibility, self.expected, **sampling)
        figures = {**limits.as_dict(), "model": model_summary(model)}
        if self.significance and (limit := limits.observed) is not None:
            figures = _added(figures, "significance", lambda: significance_of(limit.posterior).as_dict())
        if self.significance and self.expected is not None:
            from refprior.studies.excess import expected_excess

            toys = {**self.expected, "seed": self.seed, "workers": workers}
            figures = _added(
                figures,
                "expected significance",
                lambda: with_errors(expected_z=expected_excess(model, observed, self.prior, **toys)),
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


def analyse_point(
    load: Loader, analysis: Analysis, known: str | None, threads: int | None
) -> tuple[dict[str, Any], str | None] | None:
    """A point's figures and their digest, or None if that is the known one."""
    model, observed = load()
    if observed is not None:
        observed = model.validate(observed)
    elif not is_blind(analysis.expected):
        raise InputError("there are no observed data; give them, or make the scan blind")
    digest = fingerprint(model, observed, _probe(model, observed), analysis, package_versions()["refprior"])
    if digest is not None and digest == known:
        return None
    return as_stored(analysis.figures(model, observed, threads)), digest


def _probe(model: Model, observed: Any) -> Sequence[str]:
    """A few values of the likelihood, since a user's function may read files that no digest sees."""
    if not isinstance(model, CustomModel) or observed is None:
        return ()
    low, high = model.support
    strengths = [x for x in (low + 0.7, high - 0.7, (low + high) / 2, 0.7, -0.7) if low < x < high]
    with np.errstate(all="ignore"), contextlib.suppress(RefpriorError):
        return [f"{model.log_likelihood(observed, x, model.central_nuisances()):.10g}" for x in strengths]
    return ()
