"""What every model provides."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refprior.errors import InputError
from refprior.models.cells import Cells
from refprior.models.masking import Maskable
from refprior.models.names import matching
from refprior.models.priors import NuisancePrior
from refprior.models.scores import Scores
from refprior.models.wording import Change, NotReal, Tally
from refprior.models.yields import ChannelYields, with_masked_nuisances
from refprior.numerics.arrays import Floats


class PoissonProcess(Protocol):
    """A model whose data are Poisson counts or events, at the rate strength × signal + background."""

    @property
    def windows(self) -> Sequence[str]:
        """In words, the range of each channel with parametric shapes, and any bins."""

    def mesh(self, models: Iterable[Any]) -> Any:
        """Cells that resolve the signals of all these models, which are of this kind and have its windows."""

    def cells(self, observed: Any, mesh: Any) -> Cells:
        """The data and the background in the cells of a mesh."""


class Bins(Protocol):
    """A model whose data are one array of Poisson counts."""

    @property
    def bins(self) -> int:
        """The number of counts."""

    @property
    def control_bins(self) -> NDArray[np.bool_]:
        """Which of them lie in control channels."""

    def bin_name(self, index: int) -> str:
        """How messages refer to a bin."""

    def expected_counts(self, strength: float, nuisances: Floats) -> Floats:
        """The Poisson mean of each bin. Rows of nuisances give rows of means."""


class Capabilities(Maskable, Protocol):
    """What a model may offer beyond its likelihood. Inherit from this for the answers of one that doesn't.

    Attributes
    ----------
    notes
        Sentences on what was assumed in building the model.
    has_signal
        Whether the data depend on the strength at all.
    has_control_channels
        Whether any channel is named as a control region.
    free_names
        The nuisances without a prior that `with_free_power` and control channels can deal with.
    least_nuisance
        No nuisance has a meaning below this value.
    parameter, parameters_of_interest
        Of an `InterestModel`: the name of the one that stands as the strength, and those of all.
    """

    notes: tuple[str, ...] = ()
    has_signal: bool = True
    has_control_channels: bool = False
    free_names: tuple[str, ...] = ()
    least_nuisance: float = -np.inf
    parameter: str = ""
    parameters_of_interest: tuple[str, ...] = ()

    @property
    def is_two_sided(self) -> bool:
        """Whether the limits are the two ends of the central interval, as for a signed parameter."""
        return False

    @property
    def standard_values(self) -> Floats:
        """Each of `parameters_of_interest` at its null or, if it has none, at its nominal value."""
        return np.empty(0)

    def of(self, name: str) -> Self:
        """The same model with another of `parameters_of_interest` as its strength."""
        raise InputError(f"{name} is no parameter of interest; make it one with --poi")

    def at_standard_values(self) -> Any:
        """The model for a background-only fit, in which any `parameters_of_interest` are held."""
        return self

    def for_yields(self, points: Floats) -> tuple[Any, Floats, Floats | None]:
        """For rows of the strength and the nuisances: the model that has the samples, and its nuisances.

        If that has no signals, then also rows that differ only in the `parameters_of_interest`.
        """
        return self, points[:, 1:], None

    @property
    def alternatives(self) -> Mapping[str, Any]:
        """For an average of several models, those by name."""
        return {}

    def as_process(self) -> PoissonProcess | None:
        """The model's rates, if it has them."""
        return None

    @property
    def has_binned_shapes(self) -> bool:
        """Whether it has parametric shapes, and every one is fitted to counts in bins."""
        return False

    def as_bins(self) -> Bins | None:
        """The model's bins, if its data are nothing but counts."""
        return None

    def sample_yields(
        self, observed: Any, nuisances: ArrayLike, *, bins: Any = None, rng: np.random.Generator | None = None
    ) -> list[ChannelYields]:
        """The counts and each sample's yields in every channel, masked ones included.

        Parameters
        ----------
        observed
            The data, or None. Masked counts are shown if these still hold them.
        nuisances
            By [draw, nuisance], or one row.
        bins
            For events, along their first axis: a number of bins, their edges, or a dictionary of
            those by channel.
        rng
            Draws the nuisances that only masked bins have. Without it they keep their central values.
        """
        rows, size = np.array(nuisances, float, ndmin=2), len(cast("Model", self).nuisance_names)
        if rows.shape[1:] != (size,) or not len(rows):
            raise InputError(f"nuisances has shape {rows.shape}; give rows of {size} values")
        channels = with_masked_nuisances(
            lambda values: self.channel_yields(observed, values, bins), rows, self.masked_priors, rng
        )
        for name in bins if isinstance(bins, Mapping) else ():
            matching(name, [channel.name for channel in channels], "channel")
        return channels

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        """What `sample_yields` builds on. A row holds the nuisances, and then those of `masked_priors`."""
        return []

    @property
    def changes(self) -> list[str]:
        """Those of the notes that say how the user edited the model, or hid or replaced its data."""
        return [note for note in self.notes if isinstance(note, Change)]

    @property
    def has_real_data(self) -> bool:
        """False for the model that comes with Asimov data or a toy."""
        return not any(isinstance(note, NotReal) for note in self.notes)

    def without_tallies(self) -> Self:
        """The same model, without the notes that say how many events there are."""
        other = copy.copy(self)
        other.notes = tuple(note for note in self.notes if not isinstance(note, Tally))
        return other

    def with_notes(self, *notes: str) -> Self:
        """The same model, with further sentences to show with every result."""
        other = copy.copy(self)
        other.notes = (*self.notes, *notes)
        return other

    def with_parameter_name(self, name: str) -> Self:
        """The same model, whose results call its strength by this name."""
        other = copy.copy(self)
        other.parameter = name
        return other

    def named_priors(self) -> Mapping[str, NuisancePrior] | None:
        """The prior of each nuisance, in their order; None if the model doesn't state them in that form."""
        return None

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        """The data set that equals its own expectation, in the form that ``validate`` returns."""
        if (binned := self.as_bins()) is None:
            raise InputError(
                "a custom model's simulator doesn't say what data it expects, so it has no Asimov data; "
                "use a toy"
            )
        return np.maximum(binned.expected_counts(strength, nuisances), 0.0)

    def scores(self, controls_only: bool) -> Scores | None:
        """The scores without a signal, of all data or of the control channels. None if no prior is flat."""
        return None

    def with_free_power(self, power: float) -> "Model":
        """The model whose free normalisations have the prior ``k**power``, whatever the strength's is."""
        raise InputError("this model has no free normalisations whose prior can be changed")

    def symmetrise(self, *args: Any, **keywords: Any) -> Self:
        """Like the other three edits, this needs a `TemplateModel`."""
        raise _no_edits(self)

    def prune(self, *args: Any, **keywords: Any) -> Self:
        raise _no_edits(self)

    def rename(self, *args: Any, **keywords: Any) -> Self:
        raise _no_edits(self)

    def decorrelate(self, *args: Any, **keywords: Any) -> Self:
        raise _no_edits(self)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        """For each nuisance, its prior's family and parameters in words, if the strength's is flat or not."""
        return []

    @abstractmethod
    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """One draw from the evidence-based priors; raises `InputError` if one of them is improper."""

    def draw_many(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Independent draws like those of `draw_nuisances`, one in each row."""
        return np.array([self.draw_nuisances(strength, rng) for _ in range(size)])


def _no_edits(model: Any) -> InputError:
    return InputError(
        f"the nuisances of a {type(model).__name__} can't be edited; edit a workspace or card before it is "
        "combined, and change other models where they are built, or freeze their nuisances"
    )


class Model(Capabilities, Protocol):
    """The joint description of data, one parameter of interest (the strength) and nuisances.

    Nuisances travel as one array, in the order of ``nuisance_names``.
    """

    @property
    def support(self) -> tuple[float, float]:
        """The ends of the strength's range."""

    @property
    def null(self) -> float | None:
        """The strength that means no signal, if there is one."""

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        """The name of each nuisance parameter."""

    def validate(self, observed: Any) -> Any:
        """The data in the model's own form; raises `InputError`, with the place, if they don't fit."""

    def central_nuisances(self) -> Floats:
        """The nuisances' central values before any data."""

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        """One data set, in the form that `validate` returns."""

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        """The log-probability of validated data, without the nuisances' priors or constraint terms."""
