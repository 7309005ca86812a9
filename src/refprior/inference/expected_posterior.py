"""The objective Bayes factor: the signal's prior is the mean posterior of imaginary data without signal.

This is the expected-posterior prior of Pérez and Berger, Biometrika 89, 491 (2002). The mean is taken
by importance sampling.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.errors import ComputationError, InputError
from refprior.inference.posteriors import Posterior, tested_null
from refprior.inference.summaries import Summaries
from refprior.inference.toys import Known, Toy, ToyDriver
from refprior.models.datasets import fingerprint
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate, jackknife_error
from refprior.numerics.parallel import generator

_TRAINING_TOLERANCE = 0.05
_CHEAP_DRAWS = 20_000
_MOST_POSTERIORS = 20_000
# Few seeds, the data's own among them, so that what an engine keeps for each serves many toys.
_SEEDS = 8


def log_objective_factor(post: Posterior) -> tuple[Estimate, str]:
    """ln of the Bayes factor under the expected-posterior prior, and a sentence on that prior.

    The factor is the mean, over training data x* drawn under the null, of ∫ L(σ)/L(null) π(σ | x*) dσ.
    Each π(σ | x*) is normalised, so the constant of an improper starting prior cancels.
    """
    training = _Training(post)
    if training.at_null[0] == -math.inf:
        return Estimate(math.inf), training.note
    tolerance, rungs = post.sampling.tolerance, len(training.ladder)
    patience = int(np.clip((0.16 / tolerance) ** 2, 16, 64 if post.marginal.replicas else 1024))
    batches: list[Floats] = []
    found = Estimate(math.nan)

    def add(done: int, size: int) -> float:
        nonlocal found
        if len(training.known) >= _MOST_POSTERIORS:
            raise ComputationError(
                f"the objective Bayes factor did not reach its tolerance; {training.remedy}"
            )
        batches.append(training.draw(math.ceil(size / rungs)))
        terms = np.concatenate(batches)
        if (top := terms.max()) == -math.inf:
            return 2 * tolerance
        sums = np.exp(terms - top).sum(axis=1)
        logs = top + np.log(sums.mean(axis=0)) - training.at_null
        error = float(sums[:, 0].std(ddof=1) / sums[:, 0].mean()) / math.sqrt(len(sums))
        found = Estimate(logs[0], math.hypot(error, jackknife_error(logs[1:].tolist()), 3e-4))
        # Data that repeat cost little, so they run on toward the tolerance itself while patience lasts.
        allowed, draws = min(10 * tolerance * max(1.0, abs(logs[0]) / 2), 0.25), len(terms) * rungs
        spare = math.sqrt(min(patience / len(training.known), _CHEAP_DRAWS / draws))
        excess = min(error / tolerance, max(error / allowed, spare))
        excess = max(excess, math.sqrt(patience / draws))
        if post.sampling.progress is not None:
            post.sampling.progress("Training the signal's prior", min(1.0, excess**-2))
        return excess * tolerance

    training.grow(add, max(min(patience, 64), 8 * rungs))
    return found, training.note


class _Training(ToyDriver):
    """Imaginary data, drawn on a ladder from the null toward the observed excess and weighted back."""

    most, remedy = 400_000, "raise the tolerance"

    def __init__(self, post: Posterior) -> None:
        from scipy.special import ndtr

        workers = post.sampling.workers if post.marginal.replicas else 1
        super().__init__(post.engine, None, replace(post.sampling, workers=workers, progress=None))
        self.seeds, self._rng, self._drawn = _SEEDS, generator(post.sampling.seed, 1), 0
        self._post, self._null = post, tested_null(post.model)
        tails, median = ndtr(np.linspace(-5.8, 0, 240)), float(post.median())
        ends = [end for end in post.model.support if math.isfinite(end)]
        self._grid = np.unique(
            [*post.ppf(tails), *post.isf(tails), *np.linspace(self._null, median, 400), *ends]
        )
        self._grid = self._grid[np.isfinite(self._grid)]
        points = np.append((self._grid[1:] + self._grid[:-1]) / 2, self._null)
        logs = np.array([m.log_likelihood(points) for m in (post.marginal, *post.marginal.replicas)])
        self._logs, self.at_null = logs[:, :-1], logs[:, -1]
        excess = math.sqrt(2 * min(max(logs[0].max() - logs[0, -1], 0.0), 1e4))
        best = points[logs[0].argmax()]
        self.ladder = self._null + (best - self._null) * np.linspace(0, 0.75, 1 + int(excess / 1.5))
        self.known: Known = {}
        self.note = "The signal's prior is the mean posterior of a repeat of this measurement without signal."
        try:
            post.model.draw_nuisances(self._null, generator(0))
            self._predictive = True
        except InputError:
            self._predictive = False
            self.note += " Some nuisances have no proper prior, so the repeats take them from the data's fit."

    def seed_of(self, toy: Toy) -> int:
        return self.sampling.seed + toy.number % _SEEDS

    def key(self, toy: Toy) -> Hashable:
        return fingerprint(toy.data) or toy.number

    def draw(self, rounds: int) -> Floats:
        """The logarithm of weight times mean likelihood, by [round, rung, replica]."""
        post, model, rng = self._post, self._post.model, self._rng
        strengths = np.tile(self.ladder, rounds)
        if self._predictive:
            nuisances = [model.draw_nuisances(strength, rng) for strength in strengths]
        else:
            nuisances = list(post.engine.null_nuisances(post.observed, len(strengths), rng))
        toys = [
            Toy(model.simulate(strength, row, rng), strength, self._drawn + index)
            for index, (strength, row) in enumerate(zip(strengths, nuisances, strict=True))
        ]
        self._drawn += len(toys)
        terms = np.array(self.analyse(self._train, toys, _TRAINING_TOLERANCE, self.known))
        if not self._predictive:
            for term, toy, row in zip(terms, toys, nuisances, strict=True):
                logs = [model.log_likelihood(toy.data, rung, row) for rung in self.ladder]
                term += _log_weight(np.array(logs))
        return terms.reshape(rounds, len(self.ladder), -1)

    def _train(self, data: Any, sampling: Sampling) -> list[float]:
        marginal, weight = self.engine.marginal(data, sampling), 0.0
        if self._predictive and len(self.ladder) > 1:
            marginal = marginal.with_tails()
            weight = _log_weight(marginal.log_likelihood(self.ladder))
        density = Summaries(marginal, self.engine).density
        positions = density.axis.to_u(np.clip(self._grid, density.axis.low, density.axis.high))
        below, above = (np.exp(density.rough_log_tail(positions, side)) for side in (0, 1))
        masses = np.maximum(np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)), 0)
        top = self._logs.max()
        with np.errstate(divide="ignore"):
            return list(weight + top + np.log(np.exp(self._logs - top) @ masses))


def _log_weight(logs: Floats) -> float:
    """The null's share of the ladder's likelihoods."""
    return float(logs[0] - np.logaddexp.reduce(logs))
