"""The description that workspaces, datacards and covariance tables are all read into.

A bin expects ``strength * s + b``, where ``s`` sums the signal samples and ``b`` the others. The
strength is not a parameter here, so nothing can make the counts non-linear in it.

A sample's yields are built in this order: its `Morph` and `Shift` terms are added to the nominal
yields (or an `Ensemble` member replaces them), the result is renormalised if asked, floored, and then
multiplied by every `Scale`, `LogNormal` and `BinScale`. A `Scale` or `BinScale` that is negative
subtracts the sample. `PooledError` terms are added last.

The parameters' priors are those of `refprior.models.priors`. The `LogNormal` here is a modifier.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from refprior.models.formulas import Formula as Formula
from refprior.models.priors import NuisancePrior


class Scale(NamedTuple):
    """Multiplies a sample by a parameter, or by a formula of parameters."""

    factor: str | Formula


class LogNormal(NamedTuple):
    """Multiplies a sample by ``up**t`` for large t and ``down**-t`` for large −t.

    Here t is ``scale`` times the parameter. A symmetric error has ``down = 1 / up``. The two sides are
    joined by Combine's rule (the logarithm, within ±1/2) or HistFactory's code 4 (the factor, within ±1).
    """

    parameter: str
    up: float
    down: float
    rule: Literal["combine", "histfactory"] = "combine"
    scale: float = 1.0


class Morph(NamedTuple):
    """Moves a sample's yields to ``up`` at t = 1 and ``down`` at t = −1, linearly beyond.

    Here t is ``scale`` times the parameter, and the sides are joined within ±``width`` by the
    polynomial that HistFactory's code 4p and Combine share.
    """

    parameter: str
    up: ArrayLike
    down: ArrayLike
    scale: float = 1.0
    width: float = 1.0


class Shift(NamedTuple):
    """Adds the parameter times ``slopes`` to a sample's yields."""

    parameter: str
    slopes: ArrayLike


class BinScale(NamedTuple):
    """Multiplies each bin by its own parameter, or formula of parameters; None leaves a bin alone."""

    parameters: Sequence[str | Formula | None]


class PooledError(NamedTuple):
    """Adds to each bin its parameter times a width; None leaves a bin alone.

    The width is the sum in quadrature of ``errors`` times the sample's `Scale` and `LogNormal` factors,
    over the samples that name that parameter in that bin. Signal and background samples must name
    different parameters. Two unit normals, one for each, have exactly the distribution of Combine's
    single one, whose width depends on the strength, and keep the counts linear in it.
    """

    parameters: Sequence[str | None]
    errors: ArrayLike


class Ensemble(NamedTuple):
    """Replaces the nominal yields by the row of ``yields`` that a `Choice` parameter picks."""

    parameter: str
    yields: ArrayLike


Modifier: TypeAlias = Scale | LogNormal | Morph | Shift | BinScale | PooledError | Ensemble


@dataclass(frozen=True, eq=False)
class Sample:
    """One process in one channel.

    Attributes
    ----------
    signal
        The yields are for unit strength, and are multiplied by it.
    floor
        Keep the morphed template from going below zero in bins whose nominal yield is not negative.
    renormalise
        Floor the morphed yields at 1e-9 of the nominal total, then scale them back to that total.
    logarithmic
        Morph the yields' logarithms. A bin that is not positive in a template is not moved by it.
    curvature
        With d the sum of a bin's `Morph` and `Shift` terms, add ``curvature * d**2`` as well.
    """

    name: str
    nominal: ArrayLike
    modifiers: Sequence[Modifier] = ()
    signal: bool = False
    floor: bool = True
    renormalise: bool = False
    logarithmic: bool = False
    curvature: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Channel:
    """Bins that share their samples.

    Attributes
    ----------
    labels
        The bins' names.
    control
        The channel is a control region.
    clip
        A negative total counts as zero, as in Combine. Otherwise it has zero density.
    edges
        By [bin, low or high], to draw the bins on their observable's axis.
    masked
        The channel, or each of its bins, is predicted but left out of the likelihood.
    """

    name: str
    samples: Sequence[Sample]
    labels: Sequence[str] | None = None
    control: bool = False
    clip: bool = False
    edges: ArrayLike | None = None
    masked: bool | Sequence[bool] = False


@dataclass(frozen=True, eq=False)
class Spec:
    """A whole model. Its data are the channels' counts, end to end.

    Attributes
    ----------
    parameters
        The prior of every parameter that a modifier names. The priors are independent.
    groups
        Named sets of parameters.
    notes
        Sentences on how the input was read, shown with every result.
    local
        Parameters that belong to this input alone, and are never shared with another by name.
    strength_names
        What the inputs call the strength, if they name it.
    interests
        The parameters of interest, if the input names several. The first is the strength here.
    parameter
        What results call the strength, if the user has named it.
    """

    channels: Sequence[Channel]
    parameters: Mapping[str, NuisancePrior] = field(default_factory=dict)
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    local: Collection[str] = ()
    strength_names: Sequence[str] = ()
    interests: Sequence[str] = ()
    parameter: str = ""
