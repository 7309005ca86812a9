"""What a model is made of, in words and in a form that a scan can store."""

import math
from collections import Counter
from typing import Any, NamedTuple

from refprior.models.counting import CountingModel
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
        words = [("gamma", _moments(*pair)) for pair in yields]
    elif kind == "TemplateModel":
        words = [_binned(*pair, flat) for pair in zip(model.priors, model.bounds, strict=True)]
    elif kind == "CustomModel":
        words = [_distribution(prior) for prior in model.priors.values()]
    else:
        words = [_unbinned(prior) for prior in model.layout.priors]
        if (template := getattr(model, "template", None)) is not None:
            words += [prior[1:] for prior in nuisance_priors(template, flat)]
    return [NuisanceDescription(name, *pair) for name, pair in zip(model.nuisance_names, words, strict=True)]


def _kind(model: Model) -> str:
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("refprior."))


def _moments(mean: float, sd: float) -> str:
    return f"{mean:.6g} ± {sd:.4g}"


def _range(low: float, high: float) -> str:
    return f"from {low:g} to {high:g}".replace("inf", "∞")


def _binned(prior: Any, bounds: tuple[float, float], flat: bool) -> tuple[str, str]:
    from refprior.models.template import spec

    low, high = map(float, bounds)
    cut = f", {_range(low, high)}"
    match prior:
        case spec.Normal(mean, sd, sd_below=below):
            text = _moments(mean, sd) if below is None else f"{mean:.6g} +{sd:.4g} −{below:.4g}"
            return "normal", text + cut * (low > -math.inf or high < math.inf)
        case spec.GammaPrior(shape, rate):
            return "gamma", _moments(shape / rate, math.sqrt(shape) / rate) + cut * (
                low > 0 or high < math.inf
            )
        case spec.Free(power=power):
            power = power if power is not None else 0 if flat else -0.5
            return "free", {0: "flat", -0.5: "1/√k"}.get(power, f"k^{power:g}") + cut
        case spec.Choice(size):
            return "discrete", f"one of {size} equally likely predictions"
    return "uniform", _range(low, high)


def _unbinned(prior: Any) -> tuple[str, str]:
    from refprior.models.unbinned import priors

    match prior:
        case priors.Normal(mean, sd):
            return "normal", _moments(mean, sd)
        case priors.GammaPrior(mean, shape):
            return "gamma", _moments(mean, mean / math.sqrt(shape))
        case priors.LogNormal(median, spread):
            return "log-normal", f"median {median:.6g}, width of the logarithm {spread:.4g}"
        case priors.Uniform(low, high):
            return "uniform", _range(low, high)
    return _distribution(prior.distribution)


def _distribution(prior: Any) -> tuple[str, str]:
    from refprior.models.gamma import Gamma
    from refprior.models.unbinned.priors import quantile_functions

    if isinstance(prior, Gamma):
        return "gamma", _moments(prior.mean.item(), prior.sd.item())
    if not (hasattr(prior, "ppf") or hasattr(prior, "icdf")):
        return "user-defined", "depends on the strength"
    low, median, high = (float(quantile_functions(prior)[0](level)) for level in (0.16, 0.5, 0.84))
    family = getattr(getattr(prior, "dist", None), "name", "user-defined")
    family = {"norm": "normal", "lognorm": "log-normal"}.get(family, family)
    return family, f"median {median:.6g}, central 68% from {low:.6g} to {high:.6g}"
