"""The engine of an `AveragedModel`, which runs that of each alternative."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.display.findings import Finding
from refprior.engines.averaged.marginal import SHOWN_WEIGHT, AveragedMarginal, weight_of
from refprior.engines.averaged.null_test import AveragedTest
from refprior.engines.averaged.profile import Envelope, log_weights_of, naming
from refprior.engines.profile.cls import AsymptoticCLs
from refprior.engines.profile.profiles import CountsProfile
from refprior.engines.protocol import (
    Controls,
    Engine,
    JointDraws,
    Marginal,
    NullTest,
    Prior,
    Profile,
    Sampling,
)
from refprior.engines.resampling import in_chains
from refprior.errors import InputError
from refprior.models.averaged import AveragedModel
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

_CHAINS = 4


class AveragedEngine(Engine):
    """Each alternative has its own posterior, to the whole tolerance, and its own seed."""

    model: AveragedModel

    def __init__(self, model: AveragedModel, prior: Prior, engines: Sequence[Engine]) -> None:
        self.model, self.prior, self.shared_seeds = model, prior, engines[0].shared_seeds
        self._engines = dict(zip(model.alternatives, engines, strict=True))

    def marginal(self, observed: Any, sampling: Sampling) -> AveragedMarginal:
        """The mixture of the alternatives' posteriors."""
        marginals, fits = [], self.profile(observed)
        for number, (name, engine) in enumerate(self._engines.items()):
            with naming(name):
                marginals.append(engine.marginal(observed, _own(sampling, number)))
        log_weights = log_weights_of(fits.bests)
        return AveragedMarginal(self._engines, marginals, fits, log_weights, self._note(np.exp(log_weights)))

    def _note(self, weights: Floats) -> Finding:
        named = dict(zip(self._engines, weights.tolist(), strict=True))
        shown = ", ".join(f"{name} {weight:.3f}" for name, weight in named.items() if weight >= SHOWN_WEIGHT)
        sentence = (
            f"This is an average over {len(named)} alternatives, each weighted by its greatest likelihood "
            f"with a penalty of {self.model.penalty:g} in ln L for each free parameter: {shown}"
            f"{'; the rest are below 0.001' * bool((weights < SHOWN_WEIGHT).any())}."
        )
        errors = {name: weight_of(weight).error for name, weight in named.items()}
        return Finding(sentence, "averaging", penalty=self.model.penalty, weights=named, weight_errors=errors)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """Only data can weight the alternatives, so this is their priors' mean, with their spread."""
        logs, errors = np.array(
            [own.log_prior(strengths, sampling) for own in self._engines.values()]
        ).swapaxes(0, 1)
        finite = np.isfinite(logs).all(axis=0)
        spread = np.zeros(len(strengths))
        if finite.any():
            spread[finite] = (logs[:, finite] - logs[:, finite].mean(axis=1, keepdims=True)).std(axis=0)
        return logs.mean(axis=0), np.hypot(errors.max(axis=0), spread)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """The alternatives are weighted by their fits without a signal."""
        draws = []
        for name, engine in self._engines.items():
            with naming(name):
                draws.append(engine.null_nuisances(observed, size, rng))
        return self._rows(draws, _choices(log_weights_of(self.profile(observed).nulls), size, rng))

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        own: Any = marginal
        joints = []
        for number, (name, part) in enumerate(marginal.components.items()):
            with naming(name):
                arguments = part.marginal, own.densities[number].ppf, size, _own(sampling, number)
                joints.append(part.engine.joint_posterior(observed, *arguments))
        numbers = _choices(own.log_weights, size, generator(sampling.seed, 8))

        def thinned(values: Floats) -> Floats:
            rows = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
            return rows[np.arange(size) * len(rows) // size]

        values = self._rows([thinned(joint.nuisances) for joint in joints], numbers)
        strengths, drawn_at = (
            np.array([thinned(getattr(joint, name)) for joint in joints])[numbers, np.arange(size)]
            for name in ("strengths", "drawn_at")
        )
        return in_chains([strengths, values, 0 * values, drawn_at], _CHAINS)

    def _rows(self, draws: list[Floats], numbers: np.ndarray) -> Floats:
        """The model's nuisances, from draws of each alternative's and the alternative of each row.

        A parameter that a row's alternative lacks has no effect there, and follows its posterior under one
        that has it (Carlin and Chib, J. R. Stat. Soc. B 57, 473, 1995).
        """
        rows = np.empty((len(numbers), len(self.model.nuisance_names)))
        rows[:, 0] = numbers
        for k in np.argsort(np.bincount(numbers, minlength=len(draws))):
            rows[:, self.model.columns[k]] = draws[k]
        for k, columns in enumerate(self.model.columns):
            rows[np.ix_(numbers == k, columns)] = draws[k][numbers == k]
        return rows

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Envelope:
        profiles: dict[str, Profile] = {}
        for name, engine in self._engines.items():
            model = engine.model
            own = centres and {n: centres[self.model.name_in_whole(name, n)] for n in model.nuisance_names}
            with naming(name):
                if isinstance(model, TemplateModel):
                    profiles[name] = CountsProfile(model, observed, own)
                else:
                    profiles[name] = engine.profile(observed, own)
        return Envelope(self.model, profiles)

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        engines = list(self._engines.values())
        return AveragedTest(
            self.profile(observed), list(self._engines), lambda k: engines[k].null_test(observed)
        )

    def asymptotic_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        found = AsymptoticCLs(self.model, observed).limits(confidence)
        return found.observed, found.expected

    def controls(self) -> Controls | None:
        if self.model.has_control_channels:
            raise InputError(
                f"a-priori toys of an average can't keep the control channels' counts; freeze "
                f"{self.model.index} to choose one alternative, or choose 'postfit'"
            )
        return None


def make_engine(model: AveragedModel, prior: Prior, *engines: Engine) -> AveragedEngine:
    """From the engines of the alternatives."""
    return AveragedEngine(model, prior, engines)


def _own(sampling: Sampling, number: int) -> Sampling:
    """The first alternative keeps the seed, and so gives just what it would alone."""
    return replace(sampling, seed=sampling.seed + (number << 32))


def _choices(log_weights: Floats, size: int, rng: np.random.Generator) -> np.ndarray:
    """Alternatives in random order, each as often as its weight says to within one."""
    sums = np.cumsum(np.exp(log_weights))
    return np.asarray(
        sums[:-1].searchsorted(sums[-1] * (rng.permutation(size) + rng.random()) / size, "right")
    )
