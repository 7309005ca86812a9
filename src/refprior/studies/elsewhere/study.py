"""The global significance of a grid's largest excess, and its averaged Bayes factor."""

import numbers
from collections.abc import Mapping
from typing import Any

from refprior.engines.protocol import ExactCounts
from refprior.engines.select import PriorLike, as_prior, engine_for
from refprior.errors import ComputationError, InputError
from refprior.inference.bayes_factor import read_signal
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import serial_blas
from refprior.numerics.progress import Job
from refprior.studies.elsewhere.average import averaged_factor, prior_probabilities
from refprior.studies.elsewhere.effort import Effort
from refprior.studies.elsewhere.independent import combined_tails
from refprior.studies.elsewhere.result import GlobalSignificance, Tails
from refprior.studies.elsewhere.shared import shared_tails
from refprior.studies.elsewhere.sharing import Measurements, Progress, measurement, shared_grid

_FEWEST_TOYS = 100


def look_elsewhere(
    measurements: Measurements,
    prior: PriorLike = "method1",
    *,
    independent: bool = False,
    bayes_factor: bool = True,
    signal: Any = None,
    weights: Mapping[str, float] | None = None,
    toys: int | None = None,
    tolerance: float = 0.05,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> GlobalSignificance:
    """The significance of the largest excess among many signal points, allowing for their number.

    Parameters
    ----------
    measurements
        A pair ``(model, observed)`` for each point's name. It may load them on demand.
    prior, signal
        As for `bayes_factor`, at each point. The p-values depend on neither.
    independent
        The points share no events and no uncertainty. Otherwise they must differ in their signals alone.
    bayes_factor
        Also average the Bayes factor over the points, which is often most of the work.
    weights
        By name, how likely the signal is to lie at each point, for the Bayes factor. Equal by default.
    toys
        A fixed number of toys for the points to share, in place of the global Z's ``tolerance``.
    tolerance
        The standard error of the local and the global Z. Beyond Z = 8 it grows in proportion to Z.
    workers, executor
        Local processes, or a `concurrent.futures` executor. The result depends on neither.
    progress
        Called with a description of the work and the fraction of it done.
    """
    if not isinstance(measurements, Mapping) or not measurements:
        raise InputError(
            "give the points as a dictionary of (model, observed) pairs by name, with at least one"
        )
    if not 0 < tolerance < 1:
        raise InputError(f"tolerance is {tolerance}; give an error of Z between 0 and 1, such as 0.05")
    if toys is not None and not (isinstance(toys, numbers.Integral) and toys >= _FEWEST_TOYS):
        raise InputError(f"toys is {toys!r}; give a whole number of at least {_FEWEST_TOYS}")
    if seed < 0:
        raise InputError(f"seed is {seed}; give a whole number that is not negative")
    chances, prior = prior_probabilities(measurements, weights), as_prior(prior)
    if signal is not None:
        read_signal(signal, measurement(measurements, next(iter(measurements)))[0])
    effort = Effort(toys, tolerance, seed, workers, executor, Job(progress))
    with serial_blas:
        if independent:
            tails, statistic, notes = _independent(measurements, effort)
        else:
            tails, statistic, notes = shared_tails(shared_grid(measurements, effort.step()), effort)
    if tails.log_global >= 0:
        notes.append(
            "Global Z is minus infinity, because background alone all but always gives such an excess."
        )
    factor = None
    try:
        factor = averaged_factor(measurements, chances, signal, prior, effort) if bayes_factor else None
    except ComputationError as error:
        notes.append(f"There is no averaged Bayes factor: {error}.")
    point = str(list(measurements)[tails.best])
    return GlobalSignificance(point, len(measurements), tails, statistic, independent, factor, tuple(notes))


def _independent(measurements: Measurements, effort: Effort) -> tuple[Tails, str, list[str]]:
    names, sampling = list(measurements), effort.sampling()

    def alone(index: int) -> tuple[Estimate, ExactCounts | None]:
        model, observed = measurement(measurements, names[index])
        if not model.has_signal:
            return Estimate(0.0), None
        engine = engine_for(model, "flat")
        tail, exact = engine.null_test(observed).tail(sampling), engine.exact_counts()
        return tail.log_p if tail else Estimate(0.0), exact if exact and exact.bins == 1 else None

    local, single_bins = zip(*effort.map(alone, range(len(names)), "Local p-values"), strict=True)
    notes = [
        "The points are taken as independent. If they share events or uncertainties, the trials factor is "
        "usually smaller than this."
    ]
    if all(single_bins):
        notes.append("The local Z is Z_PP. The global p-value is exact, with the counts' discreteness.")
        return combined_tails(local, single_bins), "the count", notes
    notes.append(
        "The local Z is Z_PP. The global p-value takes the local ones as continuous, except those of single "
        "counts in counting models, and so errs on the large side where events are few."
    )
    return combined_tails(local, single_bins), "the profile likelihood ratio", notes
