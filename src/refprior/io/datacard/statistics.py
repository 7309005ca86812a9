"""autoMCStats: the parameters for the statistical errors of a channel's templates."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refprior.io.datacard.card import StatisticsRule
from refprior.models.priors import GammaPrior, Normal, NuisancePrior
from refprior.models.template.spec import BinScale, Modifier, PooledError, Sample
from refprior.numerics.arrays import Floats


class Template(NamedTuple):
    """A sample, its statistical errors, and the product of its factors before any fit."""

    sample: Sample
    errors: Floats
    factor: float


def with_statistics(
    channel: str, templates: Sequence[Template], rule: StatisticsRule
) -> tuple[list[Sample], dict[str, NuisancePrior]]:
    """The samples with their statistical terms, and the priors of the new parameters."""
    contents = np.maximum(np.array([template.sample.nominal for template in templates]), 0.0)
    errors = np.array([template.errors for template in templates])
    weights = np.array([t.factor * (rule.include_signal or not t.sample.signal) for t in templates])
    variances = weights**2 @ errors**2
    with np.errstate(all="ignore"):
        pooled = _effective_count(weights @ contents, variances) > rule.threshold
        counts = _effective_count(contents, errors**2)
    poisson = ~pooled & (contents >= 0.999 * errors) & (counts <= rule.threshold)
    uncertain = (variances > 0) & (errors > 0)
    priors: dict[str, NuisancePrior] = {}
    samples = []
    for k, (sample, _, _) in enumerate(templates):
        normal_names: list[str | None] = [None] * len(variances)
        poisson_names = normal_names.copy()
        for i in np.flatnonzero(uncertain[k]):
            # The signal's share of a pooled error has a parameter of its own; see `PooledError`.
            suffix = ("_signal" if sample.signal else "") if pooled[i] else f"_{sample.name}"
            name = f"prop_bin{channel}_bin{i}{suffix}"
            if poisson[k, i]:
                poisson_names[i], priors[name] = name, GammaPrior(counts[k, i] + 1, counts[k, i])
            else:
                normal_names[i], priors[name] = name, Normal()
        terms: list[Modifier] = [BinScale(poisson_names)] if any(poisson_names) else []
        terms += [PooledError(normal_names, errors[k])] if any(normal_names) else []
        samples.append(dataclasses.replace(sample, modifiers=[*sample.modifiers, *terms]))
    return samples, priors


def _effective_count(contents: Floats, variances: Floats) -> Floats:
    return np.floor(0.5 + contents**2 / variances)
