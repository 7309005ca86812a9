"""A search's decision in plain words, which hide no excess or deficit, whichever measure shows it."""

from collections.abc import Mapping

from refprior.display.numbers import format_credibility, format_number, interval_digits
from refprior.inference.evidence import Significance
from refprior.inference.intervals import Interval
from refprior.inference.limits import UpperLimit
from refprior.numerics.estimate import Estimate

NO_CLAIM = "No discovery claim"
"""How a verdict begins if no measure shows an excess."""

_NOTABLE = 3.0


def verdict_of(
    discovery: bool,
    needs: Mapping[str, Estimate | None],
    threshold: float,
    evidence: Significance,
    interval: Interval,
    limit: UpperLimit,
) -> str:
    """The decision and the significance, what stands in the way of a claim, and then the strength.

    ``needs`` holds, by name, the figures that the rule wants above the threshold.
    """
    shown = {"Z_PP": evidence.z_pp, "Z_profile": evidence.z_profile}
    if not evidence.posterior.engine.prior.is_users:
        # A user's prior can make these two large without any excess.
        shown |= {"Z_HPD": evidence.z_hpd, "Z_BRC": evidence.z_brc}
    measures = {name: z for name, z in shown.items() if z is not None}
    excess = any(z > min(_NOTABLE, threshold) for z in measures.values())

    model, kind = evidence.posterior.model, evidence.departure
    if discovery:
        head = "Discovery" + f" of a {kind}" * (kind != "excess")
        head += "" if _passes(evidence.z_pp, threshold) else " by this rule alone"
    elif excess:
        # An uncertain background can put Z_BRC far above every other measure.
        large = any(z > threshold for name, z in measures.items() if name != "Z_BRC")
        head = f"{f'Large {kind}' if large else kind.capitalize()}, but no discovery claim"
    else:
        head = NO_CLAIM
    name = model.parameter or "the strength"
    against = f" against {name} = {model.null:g}" * (model.is_two_sided or model.null != 0)
    sentences = [f"{head}: {_significance(measures, threshold, discovery, against)}."]
    if discovery:
        sentences += _doubts(needs, threshold, evidence)
    elif excess or any(_passes(z, threshold) for z in needs.values()):
        sentences += _obstacles(needs, threshold, evidence)
    if not evidence.binding_bounds:
        sentences += _close_call(needs, threshold)
    if excess and (tested := sum(model.of(own).null is not None for own in model.parameters_of_interest)) > 1:
        sentences.append(
            f"That is for {name} with the others free, and makes no allowance for testing {tested}."
        )

    digits = interval_digits(*interval)
    pieces = " and ".join(f"[{_end(low, digits)}, {_end(high, digits)}]" for low, high in interval.pieces)
    within = f"lies in {pieces} with {format_credibility(interval.credibility)} credibility"
    ends = f"is below {_end(limit.upper_limit, digits)}"
    if limit.lower_limit is not None:
        ends = f"is between {_end(limit.lower_limit, digits)} and {_end(limit.upper_limit, digits)}"
    below = f"{ends} with {format_credibility(limit.credibility)}"
    strength = within if discovery else f"{within}, and {below}" if excess else f"{below} credibility"
    sentences.append(f"{f'The parameter {name}' if model.parameter else 'The strength'} {strength}.")
    if interval.kind == "central":
        sentences.append("The nuisances can mimic any signal, so these figures rest on the priors alone.")
    return " ".join(sentences)


def _passes(z: float | None, threshold: float) -> bool:
    return z is not None and z > threshold


def _end(strength: float, digits: int) -> str:
    """Without its error, which the table has."""
    return format_number(float(strength), digits)


def _figure(z: Estimate | None) -> str:
    return f"{z:.2f}" if z is not None and abs(z) < 100 and z.error < 0.06 else format_number(z, 3)


def _sigmas(z: Estimate) -> str:
    text = _figure(z)
    return text if text[-1].isalpha() else f"({text})σ" if "±" in text else f"{text}σ"


def _significance(measures: Mapping[str, Estimate], threshold: float, discovery: bool, against: str) -> str:
    """The best one that has a value, and any other that puts the excess in a higher class."""
    titles = {"Z_PP": "the significance", "Z_profile": "the asymptotic significance"}
    lead = next((name for name in titles if name in measures), None)
    z = Estimate(0.0) if lead is None else measures[lead]
    text = (
        "there is no background-only significance"
        if lead is None
        else f"{titles[lead]}{against} is {_sigmas(z)}"
    )
    bar = min((level for level in (_NOTABLE, threshold) if level >= z), default=None)
    if discovery or bar is None:
        return text
    higher = [f"{name} is {_figure(other)}" for name, other in measures.items() if other > bar]
    return text + f", although {' and '.join(higher)}" * bool(higher)


def _obstacles(needs: Mapping[str, Estimate | None], threshold: float, evidence: Significance) -> list[str]:
    short = [
        f"{name} has no value" if z is None else f"{name} is {_figure(z)}"
        for name, z in needs.items()
        if not _passes(z, threshold)
    ]
    sentences = [f"A claim needs {threshold:.3g}σ, but {' and '.join(short)}."] * bool(short)
    if evidence.binding_bounds:
        sentences.append(
            f"The background-only fit sits on a declared bound ({', '.join(evidence.binding_bounds)}), and "
            "no discovery may rest on one: widen it, and search again."
        )
    return sentences


def _doubts(needs: Mapping[str, Estimate | None], threshold: float, evidence: Significance) -> list[str]:
    sentences = []
    if not _passes(evidence.z_pp, threshold):
        alone = " and ".join(f"{name} ({_figure(z)})" for name, z in needs.items())
        reason = "has no value" if evidence.z_pp is None else f"is short of {threshold:.3g}σ"
        sentences.append(f"The claim rests on {alone}, while Z_PP {reason}.")
    if evidence.scale == "no":
        sentences.append(f"The BRC itself is only {format_number(evidence.brc, 3)}, which is no evidence.")
    return sentences


def _close_call(needs: Mapping[str, Estimate | None], threshold: float) -> list[str]:
    """A caution if the decision could change within the errors of the figures that make it."""
    if any(z is None or z < threshold - 2 * z.error for z in needs.values()):
        return []
    close = ", ".join(name for name, z in needs.items() if z is not None and z < threshold + 2 * z.error)
    return [f"The decision is within the numerical error of {close}; lower the tolerance."] * bool(close)
