"""What a model is made of, in words and in a form that a scan can store."""

from collections import Counter
from typing import Any, NamedTuple

from refprior.models.counting import CountingModel
from refprior.models.priors import Free, as_nuisance_prior
from refprior.models.priors.base import moments_in_words
from refprior.models.protocol import Model


class NuisanceDescription(NamedTuple):
    """A nuisance's prior: its family, such as "gamma" or "free", and its parameters in words."""

    name: str
    family: str
    parameters: str


def model_summary(model: Model) -> dict[str, Any]:
    """The model's class, its bins and any control bins, and how many nuisances have each prior."""
    families = Counter(prior.family for prior in nuisance_priors(model))
    summary = {"kind": _kind(model), "bins": getattr(model, "bins", None), "nuisances": dict(families)}
    controls = int(sum(getattr(model, "control_bins", ())))
    return summary | ({"control_bins": controls} if controls else {})


def nuisance_priors(model: Any, flat: bool = False) -> list[NuisanceDescription]:
    """The prior of each nuisance. Those of free normalisations depend on whether the strength's is flat."""
    kind = _kind(model)
    if isinstance(model, CountingModel):
        yields = zip(model.central_nuisances(), model.sds[model.sds > 0], strict=True)
        words = [("gamma", moments_in_words(*pair)) for pair in yields]
    else:
        if kind in ("TemplateModel", "CustomModel"):
            priors = model.priors if kind == "TemplateModel" else model.priors.values()
        else:
            priors = model.layout.priors + getattr(getattr(model, "template", None), "priors", ())
        words = [_in_words(*pair, flat) for pair in zip(model.nuisance_names, priors, strict=True)]
    return [NuisanceDescription(name, *pair) for name, pair in zip(model.nuisance_names, words, strict=True)]


def _kind(model: Model) -> str:
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("refprior."))


def _in_words(name: str, given: Any, flat: bool) -> tuple[str, str]:
    if callable(given) and not hasattr(given, "logpdf"):
        return "user-defined", "depends on the strength"
    prior = as_nuisance_prior(given, name)
    return (prior.under(flat) if isinstance(prior, Free) else prior).describe()
