"""Control channels of a model with parameters of interest, which keep their standard values there."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refprior.engines.protocol import Controls
from refprior.errors import InputError
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats


class InterestControls:
    """``standard`` are those of the frozen model, and ``complete`` adds the other parameters to its draws."""

    def __init__(
        self, model: InterestModel, standard: Controls, complete: Callable[[Floats], Floats]
    ) -> None:
        if model.null is None:
            raise InputError(
                f"toys are held to the control channels at the null of {model.parameter}; give one"
            )
        self._model, self._null, self._standard, self._complete = model, model.null, standard, complete
        values = np.clip(model.null + np.array([0.0, 0.618, -0.382]), *model.support)
        means = np.array([model.expected_counts(value, model.central_nuisances()) for value in values])
        self.expect_signal = bool((means != means[0])[:, model.control_bins].any())

    def posterior_draws(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """The nuisances given the control channels' counts, at the standard values."""
        return self._complete(self._standard.posterior_draws(observed, size, rng))

    def prior_draws(self, frozen: Sequence[str], size: int, rng: np.random.Generator) -> Floats:
        """All nuisances but the frozen ones from their priors."""
        return self._model.freeze(*frozen).draw_many(self._null, size, rng)
