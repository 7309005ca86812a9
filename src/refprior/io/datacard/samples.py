"""One column of a card as a sample with its modifiers."""

import math
from collections.abc import Sequence

import numpy as np

from refprior.io.datacard.card import LINEAR, SHAPES, Card, Entry, Row
from refprior.io.datacard.parameters import Parameters
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.datacard.statistics import Template
from refprior.io.th1 import Histogram
from refprior.models.formulas import evaluate
from refprior.models.priors import Fixed
from refprior.models.template.spec import Formula, LogNormal, Modifier, Morph, Sample, Scale, Shift
from refprior.numerics.arrays import Floats

# Combine drops a shape's effect on the total below this size.
_NEGLIGIBLE = 1e-3
_UNITY = "(one)"


class SampleBuilder:
    """Turns one column, and the rows that affect it, into a `Template`."""

    def __init__(self, card: Card, index: int, parameters: Parameters, files: ShapeFiles) -> None:
        self._card, self._index, self._parameters, self._files = card, index, parameters, files
        self._column = card.columns[index]
        self._statistics = card.statistics.get(self._column.channel)
        self._modifiers: list[Modifier] = []
        self._variations: list[tuple[Row, float, Floats, Floats]] = []
        self._sideband: Row | None = None

    def build(self, rows: Sequence[Row]) -> Template:
        """``rows`` are those with an entry in this column."""
        histogram = self._files.nominal(self._card, self._column.channel, self._column.process)
        rate = self._rate(histogram)
        for name in self._card.factors.get(self._index, ()):
            term = self._parameters.term(name, self._card.rate_place)
            self._modifiers.append(Scale(Formula("*", (term, 1.0)) if isinstance(term, float) else term))
        for row in rows:
            if not (row.kind in SHAPES and self._add_variation(row, histogram)):
                self._add_normalisation(row, row.entries[self._index], rate)
        if self._sideband:
            count, weight = self._sideband.arguments[0], self._number(self._sideband)
            # With autoMCStats the histogram's own total stands for the sideband's events.
            rate = rate / max(count, 1.0) if histogram and self._statistics else weight
        if histogram is None:
            sample = Sample(self._column.process, [rate], self._modifiers, self._column.is_signal)
            return Template(sample, np.zeros(1), self._factor())
        scale = rate / histogram.values.sum()
        if scale < 0:
            # A negative rate subtracts the template, after its bins have been floored.
            self._modifiers.append(Scale(Formula("*", (-1.0, 1.0))))
        sample = self._morphed(histogram.values, abs(scale))
        return Template(sample, self._errors(histogram) * scale, self._factor())

    def _errors(self, histogram: Histogram) -> Floats:
        if self._statistics is None:
            return np.zeros(histogram.values.size)
        for index in np.flatnonzero(~((histogram.variances >= 0) & (histogram.variances < np.inf))):
            raise self._statistics.place.error(
                f"the histogram of {self._column} has the variance {histogram.variances[index]:g} in bin "
                f"{index + 1}; correct it"
            )
        return np.sqrt(histogram.variances)

    def _rate(self, histogram: Histogram | None) -> float:
        rate, place = self._column.rate, self._card.rate_place
        if histogram is None:
            if rate == -1:
                raise place.error(
                    f"the rate of {self._column} is -1, but it has no histogram; give its yield"
                )
            return rate
        total = float(histogram.values.sum())
        if total == 0 or (total < 0 and not self._statistics):
            raise place.error(f"the histogram of {self._column} holds {total:g} events; set its rate to 0")
        is_checked = rate >= 0 or (rate != -1 and self._statistics)
        if is_checked and abs(total - rate) > 0.01 * max(1.0, abs(rate)):
            raise place.error(
                f"the rate of {self._column} is {rate:g} but its histogram holds {total:g}; "
                "correct it, or write -1"
            )
        return total if rate == -1 or self._statistics else rate

    def _number(self, row: Row) -> float:
        entry = row.entries[self._index]
        if isinstance(entry, tuple):
            raise row.place.error(
                f"{row.name} has histograms for {self._column}; give one number, not down/up"
            )
        return entry

    def _add_normalisation(self, row: Row, entry: Entry, rate: float) -> None:
        if row.kind in LINEAR:
            self._modifiers.append(Scale(Formula("+", (1.0, Formula("*", (self._number(row), row.name))))))
        elif row.kind == "gmM":
            self._modifiers.append(Scale(row.name))
        elif row.kind == "gmN":
            count, weight = row.arguments[0], self._number(row)
            if self._sideband:
                raise row.place.error(f"{self._column} already has the gmN {self._sideband.name}; keep one")
            if abs(count * weight - rate) > max(0.05 * max(rate, 1.0), weight):
                raise row.place.error(
                    f"{row.name} gives {count:g} × {weight:g} events for {self._column}, whose rate is "
                    f"{rate:g}; make them agree"
                )
            self._sideband = row
            self._modifiers.append(Scale(row.name))
        elif entry != 1:
            down, up = entry if isinstance(entry, tuple) else (1 / entry, entry)
            self._modifiers.append(LogNormal(row.name, up, down))

    def _add_variation(self, row: Row, nominal: Histogram | None) -> bool:
        """False if the row is a ``shape?`` without histograms here, which makes it lnN."""
        channel, process = self._column[:2]
        stem, optional = row.template_names.get(self._index, row.name), row.kind.endswith("?")
        up = self._files.varied(self._card, channel, process, f"{stem}Up", None if optional else row.place)
        if up is None or nominal is None:
            if self._files.varied(self._card, channel, process, f"{stem}Down", None):
                raise row.place.error(f"{self._column} has {stem}Down but no {stem}Up; add it")
            if row.entries[self._index] == 1:
                self._card.notes.append(
                    f"{row.place}: {row.name} has no histograms for {self._column}, and as lnN 1 has no "
                    "effect."
                )
            return False
        down = self._files.varied(self._card, channel, process, f"{stem}Down", row.place) or up
        ratios = []
        for side, values in (("Up", up.values), ("Down", down.values)):
            if values.size != nominal.values.size:
                raise row.place.error(
                    f"{stem}{side} has {values.size} bins for {self._column}, which has "
                    f"{nominal.values.size}; give them the same binning"
                )
            ratios.append(float(values.sum() / nominal.values.sum()))
            if ratios[-1] <= 0 and self._separate_normalisation:
                raise row.place.error(
                    f"{stem}{side} holds {values.sum():g} events for {self._column}; "
                    "fill it, or write - there"
                )
        scale = self._number(row)
        if not self._separate_normalisation:
            ratios = [1.0, 1.0]
        if max(abs(ratio - 1) for ratio in ratios) >= _NEGLIGIBLE:
            if scale * max(abs(math.log(ratio)) for ratio in ratios) > 100:
                raise row.place.error(
                    f"the entry {scale:g} of {row.name} scales the shift beyond reason; check it"
                )
            self._modifiers.append(LogNormal(row.name, ratios[0] ** scale, ratios[1] ** scale))
        self._variations.append((row, scale, up.values / ratios[0], down.values / ratios[1]))
        return True

    @property
    def _separate_normalisation(self) -> bool:
        return self._statistics is None or self._statistics.separate_normalisation

    def _morphed(self, values: Floats, scale: float) -> Sample:
        kinds = {row.kind.startswith("shapeN"): row for row, *_ in self._variations}
        if len(kinds) > 1:
            raise kinds[True].place.error(
                f"{self._column} has both shapeN, {kinds[True].name}, and {kinds[False].kind}, "
                f"{kinds[False].name}; use one kind of morphing for a process"
            )
        logarithmic = True in kinds
        renormalise = self._statistics is None or (logarithmic and values.sum() > 0)
        nominal = values * scale
        width = min([1.0] + [entry for _, entry, _, _ in self._variations])
        # Combine floors even the bins that start below zero. Start them at zero, and shift them back.
        deficit = np.minimum(nominal, 0.0) * (not renormalise)
        morphs: list[Modifier] = [
            Morph(row.name, up * scale - deficit, down * scale - deficit, entry, width)
            for row, entry, up, down in self._variations
            if not (np.array_equal(up, values) and np.array_equal(down, values))
        ]
        if morphs and deficit.any():
            self._parameters.priors[_UNITY] = Fixed(1.0)
            morphs.append(Shift(_UNITY, deficit))
        if (values < 0).any():
            self._card.floored.append(f"{self._column.process} in {self._column.channel}")
            if not morphs and renormalise:
                kept = np.maximum(values, 0.0)
                nominal = nominal.sum() * kept / kept.sum()
        return Sample(
            self._column.process,
            nominal - deficit,
            [*morphs, *self._modifiers],
            self._column.is_signal,
            renormalise=bool(renormalise and morphs),
            logarithmic=logarithmic and bool(morphs),
        )

    def _factor(self) -> float:
        """The product of the factors at the parameters' starting values."""
        product = 1.0
        for modifier in self._modifiers:
            if isinstance(modifier, Scale):
                product *= float(evaluate(modifier.factor, self._parameters.starts))
        if not math.isfinite(product):
            raise self._card.rate_place.error(
                f"the rateParams of {self._column} have no finite value at the starting values; change those"
            )
        return product
