"""The single-count and multi-count models."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.cells import Cells, Nuisance, from_deviates, numbered
from refprior.models.gamma import Gamma, as_amounts, as_gamma
from refprior.models.masking import counts_with_masked, mask_notes
from refprior.models.priors import GammaPrior, NuisancePrior
from refprior.models.priors.base import moments_in_words
from refprior.models.protocol import Bins, Capabilities, PoissonProcess
from refprior.models.yields import ChannelYields, SampleYields
from refprior.numerics.arrays import Floats

LARGEST_COUNT = 1e12
_WIDEST_UNIT = 1e60


class CountingModel(Capabilities):
    """Independent Poisson counts with means ``strength * signal + background``.

    Parameters
    ----------
    signal
        The yield for unit strength in each bin: a `Gamma`, known values or a UHI histogram.
    background
        The same; or several components, as a dictionary by name or a list of `Gamma`.
        A single number or a scalar `Gamma` applies to every bin.
    labels
        The bins' names, for messages.
    edges
        By [bin, low or high], to draw the bins on their observable's axis.

    Attributes
    ----------
    means, sds
        The priors' means and standard deviations by [bin, component]. The signal comes first.
    whole, masked
        Of a masked model: the model of all the bins, and which of those are left out.
    """

    support = (0.0, math.inf)
    null = 0.0
    least_nuisance = 0.0
    windows = ()
    whole: Self | None = None
    masked: NDArray[np.bool_]

    def __init__(
        self, signal: Any, background: Any, labels: Sequence[str] | None = None, *, edges: Any = None
    ) -> None:
        named = [("signal", signal), *_components(background)]
        priors = [as_gamma(value, name) for name, value in named]
        self.component_names = tuple(name for name, _ in named)
        sizes = [
            (name, p.mean.size) for name, p in zip(self.component_names, priors, strict=True) if p.mean.ndim
        ]
        sizes += [] if labels is None else [("labels", len(labels))]
        self.bins = sizes[0][1] if sizes else 1
        for name, size in sizes:
            if size != self.bins:
                raise InputError(
                    f"{sizes[0][0]} has {self.bins} values but {name} has {size}; give one for each bin"
                )
        self.labels = None if labels is None else tuple(labels)
        self.edges = None if edges is None else np.array(edges, float)
        if self.edges is not None and self.edges.shape != (self.bins, 2):
            raise InputError(f"edges has shape {self.edges.shape}; give the two ends of each bin")
        self.means, self.sds = np.empty((2, self.bins, len(priors)))
        for column, prior in enumerate(priors):
            self.means[:, column], self.sds[:, column] = prior.mean, prior.sd
        self._check_sizes()
        if not self.means[:, 0].any():
            raise InputError("signal is 0 in every bin, so the data say nothing about it; give its yield")

    def _check_sizes(self) -> None:
        largest = np.maximum(self.means, self.sds)
        if largest.max() <= LARGEST_COUNT and largest.min() >= 1 / _WIDEST_UNIT:
            return
        # The far tail of a peak, as NumPy gives it, is as good as no signal.
        if self.means[:, 0].max() > _WIDEST_UNIT**-0.5:
            faint = largest[:, 0] < 1 / _WIDEST_UNIT
            self.means[faint, 0] = self.sds[faint, 0] = 0.0
        bad = (largest > _WIDEST_UNIT) | ((self.means > 0) & (self.means < 1 / _WIDEST_UNIT))
        bad[:, 1:] |= largest[:, 1:] > LARGEST_COUNT
        for index, column in np.argwhere(bad)[:1]:
            most = LARGEST_COUNT if column else _WIDEST_UNIT
            raise InputError(
                f"{self.bin_name(index)}: {self.component_names[column]} is {self.means[index, column]:g} ± "
                f"{self.sds[index, column]:g}; give 0, or a yield between {1 / _WIDEST_UNIT:g} and {most:g}"
            )

    @property
    def signal(self) -> Gamma:
        """The priors on the signal yields."""
        return Gamma(self.means[:, 0], self.sds[:, 0])

    @property
    def backgrounds(self) -> dict[str, Gamma]:
        """The priors on each background component."""
        names = enumerate(self.component_names[1:], start=1)
        return {name: Gamma(self.means[:, k], self.sds[:, k]) for k, name in names}

    def only(self, index: int) -> "CountingModel":
        """The model of one bin alone."""
        signal, *backgrounds = map(Gamma, self.means[index], self.sds[index])
        return CountingModel(signal, dict(zip(self.component_names[1:], backgrounds, strict=True)))

    def bin_name(self, index: int) -> str:
        """How messages refer to a bin."""
        return f"bin {index + 1}" if self.labels is None else self.labels[index]

    def validate(self, observed: Any) -> Floats:
        """One count for each bin. Counts need not be whole numbers."""
        if self.whole is not None:
            observed = self.whole_data(observed)[~self.masked]
        counts = as_amounts(observed, "observed").flatten()
        if counts.size != self.bins:
            raise InputError(
                f"observed has {counts.size} values but the model has {self.bins}; give one for each bin"
            )
        if (
            not self.means[:, 0].all()
            and (bad := np.flatnonzero((counts > 0) & ~self.means.any(axis=1))).size
        ):
            raise InputError(
                f"{self.bin_name(bad[0])}: observed is {counts[bad[0]]:g} but signal and background "
                "are both 0; give the bin a background or leave it out"
            )
        if counts.max() > LARGEST_COUNT:
            raise InputError(
                f"{self.bin_name(int(counts.argmax()))}: observed is {counts.max():g}; "
                f"counts above {LARGEST_COUNT:g} are not supported"
            )
        return counts

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        """One name for each yield that is not known exactly."""
        return tuple(f"{self.component_names[k]}[{self.bin_name(i)}]" for i, k in np.argwhere(self.sds > 0))

    def central_nuisances(self) -> Floats:
        """The means of the uncertain yields."""
        return self.means[self.sds > 0]

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """One draw of the uncertain yields from their priors."""
        means, sds = self.central_nuisances(), self.sds[self.sds > 0]
        return rng.gamma((means / sds) ** 2, sds * (sds / means))

    def expected_counts(self, strength: float, nuisances: Floats) -> Floats:
        """The Poisson mean of each bin. Rows of nuisances give rows of means."""
        yields = self._yields(nuisances)
        yields[..., 0] *= strength
        return np.asarray(yields.sum(axis=-1))

    def _yields(self, nuisances: Floats) -> Floats:
        """With [bin, component] in place of the nuisances on the last axis."""
        yields = np.empty(np.shape(nuisances)[:-1] + self.means.shape)
        yields[...] = self.means
        yields[..., self.sds > 0] = nuisances
        return yields

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        whole, masked = self.unmasked(), self.masked if self.whole else np.zeros(self.bins, bool)
        # The nuisances of masked bins come last in the rows, but in their bins' order in the whole model.
        order = np.argsort(masked[np.nonzero(whole.sds > 0)[0]], kind="stable").argsort()
        yields, labels = whole._yields(values[:, order]), list(map(whole.bin_name, range(whole.bins)))
        samples = [SampleYields(name, k == 0, yields[..., k]) for k, name in enumerate(self.component_names)]
        counts = np.full(whole.bins, np.nan) if observed is None else self.whole_data(observed)
        return [ChannelYields("counts", labels, whole.edges, counts, masked, samples)]

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        priors = map(GammaPrior.from_moments, self.central_nuisances(), self.sds[self.sds > 0])
        return dict(zip(numbered(self.nuisance_names), priors, strict=True))

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        fitted = self.named_priors() if self.whole else {}
        return {n: p for n, p in self.whole.named_priors().items() if n not in fitted} if self.whole else {}

    @property
    def maskable_names(self) -> Sequence[str]:
        whole = self.unmasked()
        return list(map(whole.bin_name, range(whole.bins)))

    def without(self, names: Collection[str]) -> Self | None:
        whole, labels = self.unmasked(), np.array(self.maskable_names, object)
        masked = np.array([label in names for label in labels]) | (self.masked if self.whole else False)
        if masked.all() or not masked.any():
            return None if masked.any() else self
        if not whole.means[~masked, 0].any():
            raise InputError(
                "only masked bins expect a signal, and a CountingModel needs one; keep such a bin"
            )
        signal, *backgrounds = map(Gamma, whole.means[~masked].T, whole.sds[~masked].T)
        components = dict(zip(self.component_names[1:], backgrounds, strict=True))
        edges = None if whole.edges is None else whole.edges[~masked]
        other = type(self)(signal, components, labels[~masked].tolist(), edges=edges)
        other.whole, other.masked = whole, masked
        other.notes = (*whole.notes, *mask_notes(labels[masked].tolist()))
        return other

    def unmasked(self) -> Self:
        return self.whole or self

    def whole_data(self, observed: Any) -> Floats:
        return (
            counts_with_masked(observed, "observed", self.masked) if self.whole else self.validate(observed)
        )

    def with_notes(self, *notes: str) -> Self:
        other = super().with_notes(*notes)
        other.whole = self.whole and self.whole.with_notes(*notes)
        return other

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Floats:
        """One count for each bin."""
        return rng.poisson(self.expected_counts(strength, nuisances)).astype(float)

    def log_likelihood(self, observed: Floats, strength: float, nuisances: Floats) -> float:
        """The Poisson log-probability of the counts."""
        from scipy.special import gammaln, xlogy

        expected = self.expected_counts(strength, nuisances)
        return float(np.sum(xlogy(observed, expected) - expected - gammaln(observed + 1)))

    @property
    def control_bins(self) -> NDArray[np.bool_]:
        """No bin is a control region: what those measured is in the priors."""
        return np.zeros(self.bins, bool)

    def as_process(self) -> PoissonProcess:
        return self

    def as_bins(self) -> Bins:
        return self

    def mesh(self, models: Iterable[Any]) -> None:
        """The bins are the cells, whatever the signal."""

    def cells(self, observed: Floats, mesh: None) -> Cells:
        """The bins, with the uncertain backgrounds as nuisances."""
        names = numbered(map(self.bin_name, range(self.bins)))
        means, sds = self.means[:, 1:], self.sds[:, 1:]
        uncertain = sds > 1e-8 * means
        known, bins = (means * ~uncertain).sum(axis=1), np.nonzero(uncertain)[0]
        nuisances = [
            Nuisance(from_deviates(GammaPrior.from_moments(mean, sd), mean))
            for mean, sd in zip(means[uncertain], sds[uncertain], strict=True)
        ]

        def evaluate(values: Floats) -> Floats:
            totals = np.tile(known, (len(values), 1))
            for column, i in enumerate(bins):
                totals[:, i] += values[:, column]
            return totals

        unpooled, identity = np.zeros(self.bins, bool), means.tobytes() + sds.tobytes()
        return Cells(names, observed, nuisances, evaluate, unpooled, identity)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        yields = zip(self.central_nuisances(), self.sds[self.sds > 0], strict=True)
        return [("gamma", moments_in_words(*pair)) for pair in yields]

    def __repr__(self) -> str:
        return f"CountingModel({self.bins} bin{'s' * (self.bins > 1)}: {', '.join(self.component_names)})"


def _components(background: Any) -> list[tuple[str, Any]]:
    if isinstance(background, Mapping):
        return [(str(name), value) for name, value in background.items()] or [("background", 0.0)]
    if isinstance(background, list | tuple) and any(
        isinstance(b, Gamma) or hasattr(b, "axes") for b in background
    ):
        return [(f"background {k}", value) for k, value in enumerate(background, start=1)]
    return [("background", background)]
