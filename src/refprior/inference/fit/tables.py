"""A fit's parameters and impacts, as tables and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from refprior.display.numbers import format_on_scale, with_uncertainty
from refprior.display.report import Report, with_errors
from refprior.inference.fit.maximum import FittedValue, Impact, MaximumLikelihood
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate


class Fit(Protocol):
    """What the tables read of a `FitSummary`."""

    @property
    def names(self) -> Sequence[str]: ...
    @property
    def means(self) -> Sequence[Estimate]: ...
    @property
    def sds(self) -> Sequence[Estimate]: ...
    @property
    def pulls(self) -> Sequence[Estimate | None]: ...
    @property
    def constraints(self) -> Sequence[Estimate | None]: ...
    @property
    def impacts(self) -> Sequence[Estimate]: ...
    @property
    def up_down_impacts(self) -> Sequence[Impact]: ...
    @property
    def correlations(self) -> Floats: ...
    @property
    def draws(self) -> Mapping[str, Floats]: ...
    @property
    def parameter(self) -> str: ...
    @property
    def strength(self) -> FittedValue | None: ...
    @property
    def has_likelihood(self) -> bool: ...
    @property
    def likelihood(self) -> MaximumLikelihood: ...


def parameter_rows(fit: Fit, shown: Sequence[int]) -> tuple[list[list[str]], tuple[str, ...]]:
    """The strength and these nuisances, and the header."""
    best = fit.likelihood if fit.has_likelihood else None

    def ratios(*values: Estimate | None) -> list[str]:
        return ["free" if value is None else f"{round(value, 2) + 0.0:.2f}" for value in values]

    rows = []
    if fit.strength:
        rows.append([fit.parameter or "Signal strength", with_uncertainty(*fit.strength), "", ""])
        rows[0] += [with_uncertainty(*best.strength), "", ""] if best and best.strength else []
    for k in shown:
        rows.append(
            [
                fit.names[k],
                with_uncertainty(fit.means[k], fit.sds[k]),
                *ratios(fit.pulls[k], fit.constraints[k]),
            ]
        )
        if best and best.minimum.held[k + 1]:
            rows[-1] += ["–"] * 3
        elif best:
            rows[-1] += [with_uncertainty(*best.parameters[k]), *ratios(best.pulls[k], best.constraints[k])]
    header = ("Parameter", "Posterior", "Pull", "Constraint", "Maximum likelihood", "Pull", "Constraint")
    return rows, header if best else header[:4]


def parameter_note(fit: Fit, several: bool = False) -> str:
    """What the posterior's column holds, and how well."""
    subject = "each parameter of interest" if several else fit.parameter or "the strength"
    parts = [f"the median and central 68% interval of {subject}"] * bool(fit.strength)
    if fit.names:
        worst = max(mean.error / max(sd, 1e-300) for mean, sd in zip(fit.means, fit.sds, strict=True))
        parts.append(f"each nuisance's mean and width, with a numerical error of at most {worst:.1g} widths")
    return f"The posterior gives {', and '.join(parts)}." if parts else "The model has no nuisance parameter."


def impacts(fit: Fit, shown: Sequence[int]) -> Report:
    """The changes of the strength for these nuisances."""
    best = fit.likelihood if fit.has_likelihood else None
    columns = [fit.up_down_impacts, *([best.impacts, best.prefit_impacts] if best else [])]
    scale = max((abs(side or 0.0) for own in columns for pair in own for side in pair or ()), default=0.0)

    rows = [
        [
            fit.names[k],
            *(format_on_scale(side, scale, "+") for own in columns for side in own[k] or (None, None)),
        ]
        for k in shown
    ]
    kinds = ("Posterior", "Likelihood", "Pre-fit")[: len(columns)]
    header = ("Parameter", *(f"{kind}, {side}" for kind in kinds for side in ("up", "down")))
    name = fit.parameter or "the strength"
    notes = [f"An impact is the change of {name} when the nuisance is one width higher (up) or lower (down)."]
    if best:
        notes.append("Pre-fit impacts are those of the likelihood, for a shift by the error before the fit.")
    return Report(f"Impacts on {name}", rows, header, notes=notes)


def parameters_as_dict(fit: Fit) -> dict[str, Any]:
    """The posterior's figures, and those of the likelihood in the same form."""

    def sides(key: str, pairs: Sequence[Impact | None], k: int) -> dict[str, Any]:
        up, down = pairs[k] or (None, None) if pairs else (None, None)
        return with_errors(**{f"{key}_up": up, f"{key}_down": down})

    def value(fitted: FittedValue | None) -> dict[str, Any] | None:
        return fitted and with_errors(**fitted._asdict())

    parameters = [
        {"name": name}
        | with_errors(mean=fit.means[k], sd=fit.sds[k], pull=fit.pulls[k], constraint=fit.constraints[k])
        | with_errors(impact=fit.impacts[k] if fit.impacts else None)
        | sides("impact", fit.up_down_impacts, k)
        for k, name in enumerate(fit.names)
    ]
    found = {
        "strength": value(fit.strength),
        "parameters": parameters,
        "correlations": {"names": list(fit.draws), "matrix": fit.correlations},
        "likelihood": None,
    }
    if not fit.has_likelihood:
        return found
    best = fit.likelihood
    parameters = [
        {"name": name}
        | with_errors(**best.parameters[k]._asdict(), pull=best.pulls[k], constraint=best.constraints[k])
        | sides("impact", best.impacts, k)
        | sides("prefit_impact", best.prefit_impacts, k)
        for k, name in enumerate(fit.names)
    ]
    correlations = {"names": list(fit.draws), "matrix": best.correlations}
    own = {"strength": value(best.strength), "parameters": parameters, "correlations": correlations}
    return found | {"likelihood": own}
