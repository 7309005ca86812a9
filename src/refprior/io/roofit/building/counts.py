"""Pdfs that are flat in bins, as the samples of a template model. Their data need only be counted."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.densities import Curve
from refprior.io.roofit.building.functions import Functions, bins_of, joined_edges
from refprior.io.roofit.building.pdfs import Piece
from refprior.io.roofit.graph import Data, Interpolation, Variable
from refprior.models.algebra import exponent_of, quotient, split, straight_line
from refprior.models.formulas import Formula, Term, apply, names_in, operands, product, total
from refprior.models.template.spec import BinScale, LogNormal, Modifier, Morph, Sample, Scale
from refprior.numerics.arrays import Floats

_MOST_BINS = 100_000


class Grid(NamedTuple):
    """The bins of a channel, by observable. The last one runs fastest."""

    edges: Mapping[str, Floats]

    @property
    def size(self) -> int:
        """The number of bins."""
        return math.prod(len(edges) - 1 for edges in self.edges.values())

    @property
    def centres(self) -> dict[str, Floats]:
        """Each bin's centre, by observable."""
        grids = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in self.edges.values()), indexing="ij")
        return {axis: grid.ravel() for axis, grid in zip(self.edges, grids, strict=True)}

    @property
    def volumes(self) -> Floats:
        """Each bin's size."""
        return np.ravel(functools.reduce(np.multiply.outer, map(np.diff, self.edges.values())))

    @property
    def ends(self) -> Floats | None:
        """By [bin, low or high], in one dimension."""
        edges, *others = self.edges.values()
        return None if others else np.column_stack([edges[:-1], edges[1:]])

    def matches(self, other: "Grid") -> bool:
        """Whether the two have the same bins in the same order."""
        both = Grid(joined_edges([self.edges, other.edges]))
        return list(self.edges) == list(other.edges) and self.size == other.size == both.size

    def counts(self, data: Data, place: str) -> Floats:
        """The events in each bin."""
        bins, inside = bins_of([data.columns[axis] for axis in self.edges], list(self.edges.values()))
        weights = np.ones(len(bins)) if data.weights is None else data.weights
        if weights[~inside].any():
            raise InputError(
                f"{place}: {weights[~inside].sum():g} events lie outside the range of "
                f"{', '.join(self.edges)}; reduce the data to that range"
            )
        return np.bincount(bins, weights * inside, self.size).astype(float)


def is_flat_in_bins(piece: Piece) -> bool:
    """Whether a piece's events can be counted in bins with no loss."""
    return all(isinstance(f, Curve) and f.functions.is_flat_in_bins(f.term) for f in piece.factors)


def grid_of(pieces: Sequence[Piece], window: Mapping[str, Variable], others: Sequence[Grid] = ()) -> Grid:
    """The fewest bins in the observables' ranges in which all the pieces are flat."""
    curves = [factor for piece in pieces for factor in piece.factors if isinstance(factor, Curve)]
    grids = [*(c.functions.edges(*names_in(c.term)) for c in curves), *(grid.edges for grid in others)]
    ends = {axis: np.array([variable.low, variable.high]) for axis, variable in window.items()}
    joined, edges = joined_edges([ends, *grids]), {}
    for axis, (low, high) in ends.items():
        first, last = (int(np.abs(joined[axis] - end).argmin()) for end in (low, high))
        edges[axis] = np.concatenate([[low], joined[axis][first + 1 : last], [high]])
    if (grid := Grid(edges)).size > _MOST_BINS:
        raise InputError(f"the histograms in {', '.join(window)} have over {_MOST_BINS} bins; rebin them")
    return grid


def contents_of(piece: Piece, grid: Grid) -> list[Term]:
    """Each bin's integral of a piece's curves, without its weight."""
    nominal, varied = _in_bins([(f.functions, f.term) for f in piece.factors if isinstance(f, Curve)], grid)
    return [apply("*", number, term) for number, term in zip(nominal.tolist(), varied, strict=True)]


def _in_bins(factors: Sequence[tuple[Functions, Term]], grid: Grid) -> tuple[Floats, list[Term]]:
    """The integrals of a product over each bin, as a number times a term."""
    nominal, centres, columns = grid.volumes, grid.centres, []
    for functions, term in factors:
        for factor in operands(term, "*"):
            cells = functions.in_cells(factor, centres)
            nominal = nominal * [cell if isinstance(cell, float) else 1.0 for cell in cells]
            columns.append([1.0 if isinstance(cell, float) else cell for cell in cells])
    # A width times its inverse must cancel, for a sum of bins to be recognised.
    nominal[np.abs(nominal - 1) < 1e-9] = 1.0
    return nominal, [product(row) for row in zip(*columns, strict=True)] or [1.0] * grid.size


def samples_of(piece: Piece, grid: Grid, context: Context) -> list[Sample]:
    """A piece's background and its signal, where it has them."""
    weight, binned = piece.weight, []
    for curve in piece.factors:
        assert isinstance(curve, Curve)
        for factor in operands(curve.term, "*"):
            if curve.functions.axes(factor):
                binned.append((curve.functions, factor))
            elif not piece.normalised:
                weight = apply("*", weight, factor)
    morphed = None if piece.normalised else _morphed(binned, grid)
    nominal, varied = _in_bins(binned, grid)
    if piece.normalised:
        integral = total(apply("*", *pair) for pair in zip(nominal.tolist(), varied, strict=True))
        if isinstance(integral, float) and not integral > 0:
            raise InputError(f"{piece.name!r} is empty in the range of {', '.join(grid.edges)}; leave it out")
        weight = quotient(weight, integral)
    if context.strength in names_in(*varied):
        cells = [split(apply("*", weight, cell), context.strength) for cell in varied]
        parts = [(1.0, list(side)) for side in zip(*cells, strict=True)]
    else:
        parts = [(side, varied) for side in split(weight, context.strength)]  # type: ignore[misc]
    samples: list[Sample] = []
    for signal, (factor, own) in enumerate(parts):
        if factor and any(own):
            name = f"{piece.name} (signal)" if signal and samples else piece.name
            numbers = nominal * [cell if isinstance(cell, float) else 1.0 for cell in own]
            scales = [None if isinstance(cell, float) else cell for cell in own]
            sample = Sample(
                name, numbers, [BinScale(scales)] if any(scales) else [], bool(signal), floor=False
            )
            samples.append(with_factor(_with_morphs(sample, morphed), factor, context))
    return samples


def _morphed(binned: list[tuple[Functions, Term]], grid: Grid) -> Sample | None:
    """Take out the first factor that moves histograms as a `Morph` does."""
    centres = grid.centres
    for k, (functions, factor) in enumerate(binned):
        node = functions.tables[factor].node if factor in functions.tables else None
        if not isinstance(node, Interpolation):
            continue
        varied = [each for each in node.variations if each.parameter != 0]
        names = [each.parameter for each in varied]
        if any(each.rule != "polynomial" for each in varied) or functions.context.strength in names:
            continue
        terms = [node.nominal, *(side for each in varied for side in (each.up, each.down))]
        rows = [functions.in_cells(term, centres) for term in terms]
        if all(isinstance(n, str) and n not in functions.tables for n in names) and not any(
            names_in(*row) for row in rows
        ):
            nominal, *sides = np.array(rows)
            if node.floor and nominal.min() < 0:
                continue
            del binned[k]
            morphs = [
                Morph(str(n), up, down) for n, up, down in zip(names, sides[::2], sides[1::2], strict=True)
            ]
            return Sample("", nominal, morphs, floor=node.floor)
    return None


def _with_morphs(sample: Sample, morphed: Sample | None) -> Sample:
    if morphed is None:
        return sample
    sizes, signs = np.abs(sample.nominal), np.ravel(sample.nominal) < 0
    morphs = [
        m._replace(up=sizes * m.up, down=sizes * m.down) for m in morphed.modifiers if isinstance(m, Morph)
    ]
    # The floor holds before the sign.
    flips = [BinScale([Formula("*", (-1.0, 1.0)) if sign else None for sign in signs])] if signs.any() else []
    modifiers = [*morphs, *flips, *sample.modifiers]
    return replace(sample, nominal=sizes * morphed.nominal, modifiers=modifiers, floor=morphed.floor)


def with_factor(sample: Sample, factor: Term, context: Context) -> Sample:
    """The sample times a term, whose log-normal factors become modifiers of their own."""
    size, added = 1.0, list[Modifier]()
    for part in operands(factor, "*"):
        if isinstance(part, float):
            size *= part
        else:
            added.append(_log_normal(part, context) or Scale(part))
    if size < 0:
        added.append(Scale(Formula("*", (-1.0, 1.0))))
    modifiers = [
        m._replace(up=np.multiply(abs(size), m.up), down=np.multiply(abs(size), m.down))
        if isinstance(m, Morph)
        else m
        for m in sample.modifiers
    ]
    return replace(sample, nominal=np.multiply(abs(size), sample.nominal), modifiers=[*modifiers, *added])


def _log_normal(factor: Term, context: Context) -> LogNormal | None:
    if id(factor) in context.log_normals:
        return context.log_normals[id(factor)][1]
    if (exponent := exponent_of(factor)) is not None and len(names := names_in(exponent)) == 1:
        offset, slope = straight_line(exponent, names[0]) or (1.0, 0.0)
        if offset == 0 and 1e-6 < abs(slope) < 50:
            return LogNormal(names[0], math.exp(slope), math.exp(-slope))
    return None


def count_samples(labelled: Sequence[tuple[str, Term]], context: Context) -> list[Sample]:
    """The samples of one count, from the summands of its mean with their names."""
    samples = []
    for name, term in labelled:
        background, signal = split(term, context.strength)
        own = [(name, background, False), (f"{name} (signal)" if background else name, signal, True)]
        samples += [
            with_factor(Sample(n, [1.0], signal=s), factor, context) for n, factor, s in own if factor
        ]
    return samples
