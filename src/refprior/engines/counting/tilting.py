"""Exponential tilting of a counting model's background; `engines.tilting` has the method."""

import numpy as np

from refprior.engines.protocol import Engine, Experiments, TiltedSignal
from refprior.engines.select import engine_for
from refprior.engines.tilting import Moments, tilted_counts
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

_DRAWS = 200


def tilted_signal(model: CountingModel, population: Experiments, strength: float) -> TiltedSignal | None:
    """The extra counts that are fitted as this strength."""
    rng, variances = generator(0), model.sds**2
    background = np.mean(
        [model.expected_counts(0.0, population.draw(0.0, rng)) for _ in range(_DRAWS)], axis=0
    )
    moments = Moments(
        strength * model.means[:, 0], background, strength**2 * variances[:, 0], variances[:, 1:].sum(axis=1)
    )

    def with_signal(means: Floats, shapes: Floats, twice: bool) -> Engine:
        return engine_for(CountingModel(Gamma(means, means / np.sqrt(shapes)), model.backgrounds))

    return tilted_counts(model, population, moments, population.predictive, with_signal)
