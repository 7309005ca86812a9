"""What a model is made of, in words and in a form that a scan can store."""

from collections import Counter
from typing import Any, NamedTuple, cast

from refprior.models.protocol import Model


class NuisanceDescription(NamedTuple):
    """A nuisance's prior: its family, such as "gamma" or "free", and its parameters in words."""

    name: str
    family: str
    parameters: str


def model_summary(model: Model) -> dict[str, Any]:
    """The model's class, its bins and any control bins, and how many nuisances have each prior."""
    names = model.parameters_of_interest
    families = Counter(prior.family for prior in nuisance_priors(model))
    binned = model.as_bins()
    summary: dict[str, Any] = {
        "kind": _kind(cast(Any, model).whole if names else model),
        "bins": binned.bins if binned else None,
        "nuisances": dict(families),
    }
    summary |= {"binned_shapes": True} if model.has_binned_shapes else {}
    summary |= {"interests": list(names)} if names else {}
    controls = int(binned.control_bins.sum()) if binned else 0
    return summary | ({"control_bins": controls} if controls else {})


def nuisance_priors(model: Model, flat: bool = False) -> list[NuisanceDescription]:
    """The prior of each nuisance. Those of free normalisations depend on whether the strength's is flat."""
    pairs = zip(model.nuisance_names, model.describe_priors(flat), strict=True)
    return [
        NuisanceDescription(name, *words) for name, words in pairs if name not in model.parameters_of_interest
    ]


def _kind(model: Model) -> str:
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("refprior."))
