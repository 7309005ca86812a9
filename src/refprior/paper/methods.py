"""The paragraph that says how a result was computed, from what the result itself records."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from refprior.display.numbers import format_credibility
from refprior.paper.regions import ModelIndependentTable
from refprior.scans.points import Point, parameter_of
from refprior.scans.results import Scan
from refprior.scans.theory import unit_strength

REFERENCES = (
    "L. Demortier, S. Jain and H. B. Prosper, “Reference priors for high energy physics”, "
    "Phys. Rev. D 82, 034002 (2010), arXiv:1002.1111.",
    "L. Demortier, “Search procedures in high energy physics”, talk at O-Bayes09, Philadelphia, June 2009.",
)
_STRENGTH = "the signal strength"
_LIKELIHOODS = {
    "CountingModel": "a Poisson probability for each count",
    "TemplateModel": "a Poisson probability for each count, with systematic variations of the yields",
    "UnbinnedModel": "the extended unbinned likelihood of the events",
    "JointModel": "the product of those of several categories, of which at least one is unbinned",
    "CustomModel": "a function supplied by the analyst",
}
_BINNED_SHAPES = "a Poisson probability for each count, with parametric shapes integrated over the bins"
_PRIORS = {
    "method1": "the Method 1 reference prior of Ref. [1]: the reference prior conditional on the nuisance "
    "parameters",
    "method2": "the Method 2 reference prior of Ref. [1]: that of the model with the nuisance parameters "
    "integrated out",
    "flat": "a flat prior",
    "user": "a prior chosen by the analyst",
}
_ENSEMBLES = {
    "prior": "drawn from their priors",
    "controlled": "drawn from their posterior given the control channels alone",
    "postfit": "drawn from their background-only posterior given the observed data",
    "fixed": "fixed at their central values",
}
_LOSSES = {
    "marginal": "with the nuisance parameters integrated out of the model",
    "conditional": "at known values of the nuisance parameters, averaged over their posterior",
    "profile": "for Asimov data, and minimised over the nuisance parameters (the profile loss, which is "
    "refprior's own and not that of Ref. [2])",
}

Figures = Mapping[str, Any]


def methods_of(result: Scan | ModelIndependentTable) -> str:
    """The paragraph on a scan or a model-independent table."""
    results = [point.figures for point in result.points if not point.failure]
    if isinstance(result, Scan):
        return methods_paragraph(results, result.settings, result.versions, result.findings)
    return methods_paragraph(
        results, result.settings, result.versions, quantity="the number of signal events"
    )


def methods_paragraph(
    results: Sequence[Figures],
    settings: Mapping[str, Any],
    versions: Mapping[str, str],
    findings: Mapping[str, Figures] | None = None,
    quantity: str = _STRENGTH,
) -> str:
    """Describe these analyses. What they don't record is left unsaid.

    Parameters
    ----------
    results
        The JSON keys of each analysis that succeeded, with its `model_summary` under ``model``.
    findings
        Those of the scan.
    """
    models = [figures["model"] for figures in results if "model" in figures]
    parameter = parameter_of([Point("", figures=figures) for figures in results])
    quantity = subject_of(parameter) if parameter else quantity
    others = dict.fromkeys(
        name for model in models for name in model.get("interests", ()) if name != parameter
    )
    sentences = [
        f"The results are Bayesian, and were computed with refprior {versions.get('refprior', '')}".strip()
        + ".",
        _sentence("The likelihood is {}.", map(_likelihood, models)),
        strength_prior(settings, quantity),
        f"The other parameters of interest, {', '.join(others)}, are integrated out." * bool(others),
        *_nuisances(models, settings["prior"]),
        _sentence("The posterior was computed {}.", map(_integration, results)),
        *_limits(results, settings, quantity),
        *_evidence(results),
        *_grid(findings or {}),
    ]
    return " ".join(filter(None, sentences))


def joint_paragraph(names: str, figures: Figures, kind: str, versions: Mapping[str, str]) -> str:
    """Describe the joint posterior of these parameters, whose regions are of this kind."""
    prior = figures["prior"]
    sentences = [
        f"The results are Bayesian, and were computed with refprior {versions['refprior']}.",
        _sentence("The likelihood is {}.", [_likelihood(figures["model"])]),
        f"The parameters of interest, {names}, have {_PRIORS[prior]}.",
        "It is the square root of the determinant of their Fisher information." * (prior == "method1"),
        "Each interval and region has the nuisances and all other parameters integrated out.",
        _sentence("The posterior was computed {}.", [_integration(figures)]),
        "The regions hold the points of highest posterior density."
        if kind == "hpd"
        else "The regions hold the points of least posterior expected intrinsic loss, as in Ref. [2]. The "
        f"loss is the smaller Kullback–Leibler divergence between two points, taken {_LOSSES['profile']}.",
    ]
    return " ".join(filter(None, sentences))


def subject_of(parameter: str) -> str:
    """What a sentence calls the parameter of interest."""
    return f"the parameter {parameter}" if parameter else _STRENGTH


def cited(paragraph: str) -> list[str]:
    """The references that a paragraph cites, with their numbers."""
    numbered = [(f"[{number}]", reference) for number, reference in enumerate(REFERENCES, start=1)]
    return [f"{mark} {reference}" for mark, reference in numbered if f"Ref. {mark}" in paragraph]


def _likelihood(model: Mapping[str, Any]) -> str | None:
    return _BINNED_SHAPES if model.get("binned_shapes") else _LIKELIHOODS.get(model["kind"])


def _sentence(form: str, choices: Iterable[str | None]) -> str:
    """The points of a scan may differ, so each choice is named once."""
    distinct = list(dict.fromkeys(filter(None, choices)))
    return form.format(" or, at some points, ".join(distinct)) if distinct else ""


def strength_prior(settings: Mapping[str, Any], quantity: str = _STRENGTH) -> str:
    """The sentence on the prior of the strength."""
    name, given = settings["prior"], settings.get("prior_text")
    detail = f" ({given})" if name == "user" and given and given != name else ""
    return f"{quantity[0].upper()}{quantity[1:]} has {_PRIORS[name]}{detail}."


def _nuisances(models: Sequence[Figures], prior: str) -> list[str]:
    if not models:
        return []
    counts = [sum(model["nuisances"].values()) for model in models]
    if not max(counts):
        return ["There are no nuisance parameters."]
    families = sorted({family for model in models for family in model["nuisances"]})
    proper = [family for family in families if family != "free"]
    number = f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else f"{counts[0]}"
    subject, verb = (
        ("one nuisance parameter", "is") if number == "1" else (f"{number} nuisance parameters", "are")
    )
    sentences = [f"The {subject}{' of each analysis' * (len(models) > 1)} {verb} integrated out."]
    if proper:
        listed = " or ".join(filter(None, [", ".join(proper[:-1]), proper[-1]]))
        which = "Each constrained one" if "free" in families else "It" if number == "1" else "Each"
        sentences.append(f"{which} has a {listed} prior.")
    if "free" in families:
        default = "a flat prior" if prior == "flat" else "the prior 1/√k"
        sentences.append(
            f"A free normalisation k has {default} on its declared range, unless the input gives another; "
            "other free parameters are flat."
        )
    return sentences


def _integration(figures: Figures) -> str | None:
    kind, diagnostics = figures.get("model", {}).get("kind"), figures.get("diagnostics")
    if diagnostics is None and kind != "CountingModel":
        return None
    if diagnostics and "r_hat" in diagnostics:
        held = "values of a parameter" if "parameter" in figures else "strengths"
        return f"by Hamiltonian Monte Carlo at a series of fixed {held}, joined by bridge sampling"
    if diagnostics and "draws" in diagnostics:
        return "by importance sampling"
    if kind == "CountingModel":
        return "by deterministic sums and quadrature, without Monte Carlo"
    return "by numerical integration" if kind else None


def _limits(results: Sequence[Figures], settings: Mapping[str, Any], quantity: str) -> list[str]:
    level = format_credibility(settings["credibility"])
    sentences = [f"An upper limit is the {level} quantile of the posterior of {quantity}."]
    if two_sided := any(Point("", figures=figures).is_two_sided for figures in results):
        sentences = [
            f"The limits are the ends of the central {level} interval of the posterior of {quantity}."
        ]
    limits = [
        limit for figures in results for key in ("lower_limit", "upper_limit") if (limit := figures.get(key))
    ]
    if (worst := max((limit.error / abs(limit) for limit in limits), default=0.0)) > 1e-4:
        where = "at most " * (len(limits) > 1)
        sentences.append(f"{'Their' if two_sided else 'Its'} numerical error is {where}{100 * worst:.2g}%.")
    expected = [figures for figures in results if figures.get("expected_limits")]
    form = "Expected limits are the median and the ±1σ and ±2σ quantiles of " + (
        "each limit over experiments at the null"
        if two_sided
        else "the limit over background-only experiments"
    )
    if any(figures.get("model", {}).get("nuisances", True) for figures in expected):
        sentences.append(_sentence(form + ", whose nuisance parameters are {}.", map(_ensemble, expected)))
    elif expected:
        sentences.append(f"{form}.")
    ways = (
        "simulated" if figures["toys"] else "summed exactly over all counts"
        for figures in expected
        if "toys" in figures
    )
    cls = (
        "For comparison, CLs limits are given too, from the asymptotic formulas of Cowan, Cranmer, Gross and "
        "Vitells, Eur. Phys. J. C 71, 1554 (2011)."
    )
    return [*sentences, _sentence("These experiments were {}.", ways), *[cls] * bool(settings.get("cls"))]


def _ensemble(figures: Figures) -> str | None:
    name = figures.get("ensemble", "")
    if name == "prior" and "model" not in figures:
        return "drawn without regard to the signal regions' counts"
    return _ENSEMBLES.get("controlled" if name == "prior" and "control_bins" in figures["model"] else name)


def _evidence(results: Sequence[Figures]) -> list[str]:
    statistics = [figures.get("statistic") or "" for figures in results if figures.get("z_pp") is not None]
    if len(set(statistics)) > 1:
        statistics = [re.sub(r"(\S+) = \S+", r"a value of \1 set at each point", s) for s in statistics]
    form = "The local significance (Z_PP) is that of the background-only, prior-predictive p-value of {}."
    sentences = [_sentence(form, statistics)]
    if any(figures.get("z_profile") is not None for figures in results):
        sentences.append(
            "The asymptotic significance (Z_profile) is the square root of the profile likelihood ratio q0."
        )
    if any(figures.get("z_pp_refusal") for figures in results):
        sentences.append("Where the background-only p-value could not be computed, Z_PP has no value.")
    if any(Point("", figures=figures).measure == "Z_HPD" for figures in results):
        sentences.append(
            "Where no proper prior defines a background-only p-value, the significance is Z_HPD of Ref. [2], "
            "from the posterior probability outside the widest highest-density region that "
            "excludes the null."
        )
    if any(figures.get("expected_z") is not None for figures in results):
        sentences.append(
            "The expected significance is its median over experiments with a signal of strength 1."
        )
    named = any("parameter" in figures for figures in results)
    criterion = (
        "The Bayesian reference criterion (BRC) of Ref. [2] is the posterior expected intrinsic loss of the "
        f"null{', which is the hypothesis of no signal' * (not named)}; the loss is the smaller "
        f"Kullback–Leibler divergence between two {'values' if named else 'strengths'}."
    )
    judged = [figures for figures in results if "brc" in figures]
    sentences += [criterion] * bool(judged)
    losses = (_LOSSES.get(f.get("loss", "")) for f in judged if f.get("model", {}).get("nuisances", True))
    sentences.append(_sentence("The divergence is taken {}.", losses))
    searches = [figures for figures in results if "discovery" in figures]
    return [*sentences, _sentence("{}", map(_interval, searches)), _sentence("{}", map(_rule, searches))]


def _interval(figures: Figures) -> str:
    level = format_credibility(figures["interval_credibility"])
    if figures.get("interval_kind") == "central":
        return f"The {level} interval leaves equal posterior tails."
    values = "values" if "parameter" in figures else "strengths"
    return f"The {level} interval is intrinsic: it holds the {values} of least expected loss."


def _rule(figures: Figures) -> str:
    tail = f"{1 - figures['discovery_credibility']:.2g}"
    if figures.get("discovery_rule") == "calibrated":
        return f"A discovery is claimed if the background-only probability of so large a BRC is below {tail}."
    rule = f"A discovery is claimed if the intrinsic interval of credibility 1 − {tail} excludes the null"
    if figures["prior"] == "user":
        rule += ", and the marginal likelihood ratio agrees"
    if figures.get("discovery_rule") == "confirmed":
        rule += f", and the p-value behind Z_PP is below {tail}"
        rule += "; where Z_PP has no value, no claim is made" * (figures["z_pp"] is None)
    return rule + "."


def _grid(findings: Mapping[str, Figures]) -> list[str]:
    sentences = []
    if "theory" in findings:
        sentences.append(f"A strength of 1 is {unit_strength(findings['theory'])}.")
    if "quantity" in findings:
        sentences.append(findings["quantity"]["summary"])
    if findings.get("exclusion", {}).get("axes"):
        bound = (
            "its limit on the cross section is below the theory's"
            if "theory" in findings
            else "its limit is below 1"
        )
        sentences.append(f"A point is excluded if {bound}; the boundary is interpolated between the points.")
    if "global_z" in (found := findings.get("look_elsewhere", {})):
        if found.get("toys"):
            source = f"{found['toys']:,} simulated experiments"
            source += ", with independent points" if found.get("independent") else ", shared by all points"
        else:
            source = "the exact distribution" + " for independent points" * bool(found.get("independent"))
        sentences.append(
            "The global significance is that of the probability that background alone gives, at any point, "
            f"a local p-value as small as the least one observed, from {source}."
        )
    return sentences
