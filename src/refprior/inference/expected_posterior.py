"""The objective Bayes factor: the signal's prior is the mean posterior of imaginary data without signal.

This is the expected-posterior prior of Pérez and Berger, Biometrika 89, 491 (2002). The mean is taken
by importance sampling.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.inference.posteriors import Posterior, tested_null
from refprior.inference.summaries import Summaries
from refprior.models.datasets import fingerprint
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate, jackknife_error
from refprior.numerics.parallel import generator, ordered_map

_TRAINING_TOLERANCE = 0.05
_CHEAP_DRAWS = 20_000
_MOST_DRAWS = 400_000
_MOST_POSTERIORS = 20_000


def log_objective_factor(post: Posterior) -> tuple[Estimate, str]:
    """ln of the Bayes factor under the expected-posterior prior, and a sentence on that prior.

    The factor is the mean, over training data x* drawn under the null, of ∫ L(σ)/L(null) π(σ | x*) dσ.
    Each π(σ | x*) is normalised, so the constant of an improper starting prior cancels.
    """
    training = _Training(post)
    if training.at_null[0] == -math.inf:
        return Estimate(math.inf), training.note
    tolerance, rng = post.sampling.tolerance, generator(post.sampling.seed, 1)
    patience = int(np.clip((0.16 / tolerance) ** 2, 16, 64 if post.marginal.replicas else 1024))
    terms = np.empty((0, len(training.ladder), len(training.at_null)))
    while len(terms) * len(training.ladder) < _MOST_DRAWS and len(training.known) < _MOST_POSTERIORS:
        rounds = max(len(terms) // 2, min(patience, 64) // len(training.ladder), 8)
        terms = np.concatenate([terms, training.draw(rounds, rng)])
        top = terms.max()
        if top == -math.inf:
            continue
        sums = np.exp(terms - top).sum(axis=1)
        logs = top + np.log(sums.mean(axis=0)) - training.at_null
        error = float(sums[:, 0].std(ddof=1) / sums[:, 0].mean()) / math.sqrt(len(sums))
        # Data that repeat cost little, so they run on toward the tolerance itself.
        costly = len(training.known) >= patience or terms[..., 0].size >= _CHEAP_DRAWS
        allowed = min(10 * tolerance * max(1.0, abs(logs[0]) / 2), 0.25) if costly else tolerance
        if post.sampling.progress is not None:
            post.sampling.progress(
                "Training the signal's prior", min(1.0, (allowed / max(error, 1e-300)) ** 2)
            )
        if error <= allowed and terms[..., 0].size >= patience:
            error = math.hypot(error, jackknife_error(logs[1:].tolist()), 3e-4)
            return Estimate(logs[0], error), training.note
    raise ComputationError("the objective Bayes factor did not reach its tolerance; raise the tolerance")


class _Training:
    """Imaginary data, drawn on a ladder from the null toward the observed excess and weighted back."""

    def __init__(self, post: Posterior) -> None:
        from scipy.special import ndtr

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
        self.known: dict[Hashable, Floats] = {}
        self.note = "The signal's prior is the mean posterior of a repeat of this measurement without signal."
        try:
            post.model.draw_nuisances(self._null, generator(0))
            self._predictive = True
        except InputError:
            self._predictive = False
            self.note += " Some nuisances have no proper prior, so the repeats take them from the data's fit."

    def draw(self, rounds: int, rng: np.random.Generator) -> Floats:
        """The logarithm of weight times mean likelihood, by [round, rung, replica]."""
        post, model = self._post, self._post.model
        strengths = np.tile(self.ladder, rounds)
        if self._predictive:
            nuisances = [model.draw_nuisances(strength, rng) for strength in strengths]
        else:
            nuisances = list(post.engine.null_nuisances(post.observed, len(strengths), rng))
        toys = [
            model.simulate(strength, row, rng) for strength, row in zip(strengths, nuisances, strict=True)
        ]
        keys = [fingerprint(toy) or (None, len(self.known), index) for index, toy in enumerate(toys)]
        new = {key: toy for key, toy in zip(keys, toys, strict=True) if key not in self.known}
        workers = post.sampling.workers if post.marginal.replicas else 1
        self.known.update(zip(new, ordered_map(self._train, enumerate(new.values()), workers), strict=True))
        terms = np.array([self.known[key] for key in keys])
        if not self._predictive:
            for term, toy, row in zip(terms, toys, nuisances, strict=True):
                term += _log_weight(np.array([model.log_likelihood(toy, rung, row) for rung in self.ladder]))
        return terms.reshape(rounds, len(self.ladder), -1)

    def _train(self, numbered: tuple[int, Any]) -> Floats:
        post, (index, toy) = self._post, numbered
        sampling = replace(
            post.sampling,
            tolerance=_TRAINING_TOLERANCE,
            seed=post.sampling.seed + index % 8,
            workers=1,
            progress=None,
        )
        marginal, weight = post.engine.marginal(toy, sampling), 0.0
        if self._predictive and len(self.ladder) > 1:
            marginal = marginal.with_tails()
            weight = _log_weight(marginal.log_likelihood(self.ladder))
        density = Summaries(marginal, post.engine).density
        positions = density.axis.to_u(np.clip(self._grid, density.axis.low, density.axis.high))
        below, above = (np.exp(density.rough_log_tail(positions, side)) for side in (0, 1))
        masses = np.maximum(np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)), 0)
        top = self._logs.max()
        with np.errstate(divide="ignore"):
            return np.asarray(weight + top + np.log(np.exp(self._logs - top) @ masses))


def _log_weight(logs: Floats) -> float:
    """The null's share of the ladder's likelihoods."""
    return float(logs[0] - np.logaddexp.reduce(logs))
