"""What every engine says about parameters that only the data constrain."""

from collections.abc import Sequence

from refprior.engines.protocol import Prior
from refprior.errors import ImproperPosteriorError, InputError
from refprior.models.priors import Free
from refprior.models.priors.base import range_in_words

DEPTH = 40.0
"""The data bound a free parameter where ln L has fallen this far, the depth of the tails that we resolve."""


def unbounded(name: str, cause: str = "") -> ImproperPosteriorError:
    """The refusal of a free parameter that can run away."""
    return ImproperPosteriorError(
        f"the posterior is improper: the data don't bound {name!r}{cause}, and no range does; give it a "
        "range or a prior, or hold it at a value"
    )


def check_method(prior: Prior, free: Sequence[str]) -> None:
    """Refuse Method 2, whose marginal model needs a proper prior for every nuisance."""
    if prior.is_of_marginal_model and free:
        raise InputError(
            f"{free[0]!r} is free, and Method 2 needs a prior to simulate from; give it a prior, freeze it, "
            "or use Method 1"
        )


def priors_note(priors: dict[str, Free], flat: bool, partners: Sequence[str] = ()) -> tuple[str, ...]:
    """The sentence that lists the priors of any free parameters. ``partners`` share the strength's."""
    groups: dict[str, list[str]] = {}
    for name, prior in priors.items():
        if name in partners:
            continue
        power = prior.exponent(flat)
        form = {0: "a flat prior", -0.5: "the prior 1/√k"}.get(power, f"the prior k^{power:g}")
        groups.setdefault(f"{form} {range_in_words(*prior.support())}", []).append(name)
    listing = "; ".join(f"{form} for {in_brief(names)}" for form, names in groups.items())
    return (f"Free parameters: {listing}.",) if groups else ()


def in_brief(names: Sequence[str], most: int = 12) -> str:
    """The first few names."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
