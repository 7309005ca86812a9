"""Credible regions for two parameters of interest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import contourpy
import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.errors import ComputationError
from refprior.inference.surfaces import Surface, grid_lines, on_grid
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.jackknife import error_of, leave_one_out

RegionKind: TypeAlias = Literal["intrinsic", "hpd"]
Piece: TypeAlias = tuple[Floats, ...]
"""Closed lines by [point, axis]: the outer edge, anticlockwise, and then those of any holes, clockwise."""

_LINES = 121
# The draws that must lie on each side of a region's edge.
_FEWEST_DRAWS = 15
# A piece or a hole with less than this share of the area is noise of the draws.
_SPECK = 2e-3
# In standard errors of the heights.
_RIVAL = 2.0
# The credibility of the region within which a valley can rival the lowest.
_OCCUPIED = 0.9


class Source(Protocol):
    """What a region asks of the posterior that it came from."""

    def context(self) -> dict[str, Any]:
        """What the result states beside its figures."""

    def report_of(self, title: str, rows: Sequence[Sequence[str]]) -> Report:
        """The result's report."""


@dataclass(frozen=True, repr=False, eq=False)
class Region(Result):
    """A credible region for two parameters, with others integrated out. ``(x, y) in region`` tests a point.

    Attributes
    ----------
    pieces
        Its separate parts. Each is its outer edge and then its holes, as closed lines by [point, axis].
    edge_error
        The typical numerical error of a point on an edge, along each axis.
    ranges
        Its lowest and highest value of each parameter. They are wider than that parameter's own interval.
    estimate
        The point of least expected loss, or of highest density.
    """

    names: tuple[str, str]
    credibility: float
    kind: RegionKind
    pieces: tuple[Piece, ...]
    edge_error: tuple[float, ...]
    ranges: tuple[tuple[Estimate, ...], ...]
    area: Estimate
    estimate: tuple[Estimate, ...]
    posterior: Source = field(repr=False)

    @property
    def edges(self) -> list[Floats]:
        """All its closed lines."""
        return [line for piece in self.pieces for line in piece]

    def __contains__(self, point: Sequence[float]) -> bool:
        starts, ends = (
            np.concatenate([line[own] for line in self.edges]) for own in (slice(-1), slice(1, None))
        )
        # A point on the end of a range is moved just inside, since the edge runs along that end.
        low, high, span = starts.min(axis=0), starts.max(axis=0), np.ptp(starts, axis=0)
        if (np.abs(np.clip(point, low, high) - point) > 1e-6 * span).any():
            return False
        x, y = np.clip(point, low + 1e-6 * span, high - 1e-6 * span)
        crossing = (starts[:, 1] > y) != (ends[:, 1] > y)
        (x0, y0), (x1, y1) = starts[crossing].T, ends[crossing].T
        return bool(np.count_nonzero(x0 + (y - y0) * (x1 - x0) / (y1 - y0) > x) % 2)

    @property
    def title(self) -> str:
        """Such as "95% intrinsic region"."""
        return f"{format_credibility(self.credibility)} {'HPD' if self.kind == 'hpd' else self.kind} region"

    @property
    def estimate_name(self) -> str:
        """What `estimate` is called."""
        return "Mode" if self.kind == "hpd" else "Intrinsic estimate"

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        rows = [
            (f"Range of {name}", f"[{format_number(low, 4)}, {format_number(high, 4)}]")
            for name, (low, high) in zip(self.names, self.ranges, strict=True)
        ]
        holes = len(self.edges) - len(self.pieces)
        return [
            *rows,
            ("Pieces", f"{len(self.pieces)}" + f", with {holes} hole{'s' * (holes > 1)}" * bool(holes)),
            ("Area", format_number(self.area, 4)),
            (self.estimate_name, f"({', '.join(format_number(x, 4) for x in self.estimate)})"),
        ]

    def report(self) -> Report:
        return self.posterior.report_of(f"{self.title} of {' and '.join(self.names)}", self.rows())

    def figures(self) -> dict[str, Any]:
        """The figures and settings by name."""
        return {
            "parameters": list(self.names),
            "credibility": self.credibility,
            "kind": self.kind,
            **with_errors(ranges=self.ranges, area=self.area, estimate=self.estimate),
            "pieces": self.pieces,
            "edge_error": self.edge_error,
        }

    def as_dict(self) -> dict[str, Any]:
        """The same, with the prior and the notes."""
        return self.figures() | self.posterior.context()


class Relief:
    """A surface at the draws and on a grid, from which the regions of every credibility follow.

    A region's level is a quantile of the heights at the draws (Hyndman, Am. Stat. 50, 120). It therefore has
    its stated probability even where the surface is smoother than the truth.
    """

    def __init__(self, surface: Surface, draws: Floats, marginals: Sequence[Density]) -> None:
        self._surface, points = surface, np.concatenate(draws)
        self._lines = [grid_lines(points[:, k], own, _LINES) for k, own in enumerate(marginals)]
        self._grid = surface(on_grid(*self._lines)).reshape(-1, _LINES, _LINES)
        kept = leave_one_out(len(draws)).repeat(draws.shape[1], axis=1) > 0
        self._heights = [heights[own] for heights, own in zip(surface(points), kept, strict=True)]
        self._spreads = points.std(axis=0)

    def region(self, names: tuple[str, str], credibility: float, kind: RegionKind, source: Source) -> Region:
        """The low ground that holds this probability."""
        if (outside := min(credibility, 1 - credibility) * self._heights[0].size) < _FEWEST_DRAWS:
            raise ComputationError(
                f"only {outside:.0f} draws lie beyond a region of {format_credibility(credibility)}; ask "
                f"for a tolerance at least {(_FEWEST_DRAWS / outside) ** 0.5:.2g} times smaller"
            )
        levels = np.array([np.quantile(heights, credibility) for heights in self._heights])
        shapes = [self._pieces(grid, level) for grid, level in zip(self._grid, levels, strict=True)]
        vertices = [np.concatenate([line for piece in pieces for line in piece]) for pieces in shapes]
        sampled, systematic = self._edge_errors(vertices[0], levels)
        ends = np.array([[own.min(axis=0), own.max(axis=0)] for own in vertices])
        # The grid stops just short of the end of a range, and the contours round it further.
        box = np.array([line[[0, -1]] for line in self._lines]).T
        ends = np.where(np.abs(ends - box) < 1e-6 * self._spreads, box, ends)
        errors = np.hypot(error_of(ends - box), systematic * self._spreads * (ends[0] != box))
        ends[0] = np.where(np.abs(ends[0]) < 1e-6 * self._spreads, 0.0, ends[0])
        areas = np.array([sum(_area(line) for piece in pieces for line in piece) for pieces in shapes])
        return Region(
            names,
            credibility,
            kind,
            shapes[0],
            tuple(np.hypot(sampled, systematic) * self._spreads),
            tuple(tuple(map(Estimate, *own)) for own in zip(ends[0].T, errors.T, strict=True)),
            Estimate(areas[0], np.hypot(error_of(areas), self._surface.accuracy * areas[0])),
            self._lowest(),
            source,
        )

    def _pieces(self, grid: Floats, level: float) -> tuple[Piece, ...]:
        x, y = self._lines
        contours = contourpy.contour_generator(x, y, np.minimum(grid.T, level + 50), fill_type="OuterOffset")
        filled: Any = contours.filled(grid.min() - 1, level)
        pieces = [np.split(points, offsets[1:-1]) for points, offsets in zip(*filled, strict=True)]
        if not pieces:
            raise ComputationError(
                "the region is too thin to draw; narrow the parameters' ranges with --range"
            )
        least = _SPECK * sum(_area(line) for piece in pieces for line in piece)
        return tuple(
            tuple(line for line in piece if abs(_area(line)) > least)
            for piece in pieces
            if _area(piece[0]) > least
        )

    def _edge_errors(self, vertices: Floats, levels: Floats) -> tuple[float, float]:
        """In standard deviations of the parameters: from the draws, and from the surface's accuracy."""
        box = np.array([line[[0, -1]] for line in self._lines]).T
        inner = vertices[((vertices > box[0]) & (vertices < box[1])).all(axis=1)]
        inner = inner[:: 1 + len(inner) // 100]
        steps = 1e-3 * np.diag(self._spreads)
        heights, *moved = (self._surface(inner + step) for step in (0.0, *steps))
        slopes = 1e3 * np.hypot(*(own[0] - heights[0] for own in moved)) + 1e-300
        sampled = error_of(heights - levels[:, None]) / slopes
        return float(np.median(sampled)), float(np.median(self._surface.accuracy * abs(levels[0]) / slopes))

    def _lowest(self) -> tuple[Estimate, ...]:
        """Each replica's lowest point, from a finer grid around its lowest node."""
        found = []
        for replica, grid in enumerate(self._grid):
            node = np.unravel_index(np.argmin(grid), grid.shape)
            around = (
                line[np.clip([k - 1, k + 1], 0, _LINES - 1)]
                for line, k in zip(self._lines, node, strict=True)
            )
            points = on_grid(*(np.linspace(low, high, 21) for low, high in around))
            found.append(points[np.argmin(self._surface(points)[replica])])
        lowest = np.where(np.abs(found) < 1e-6 * self._spreads, 0.0, found)
        # Another valley may be as low within the error, although no replica is lowest there.
        heights = self._grid.reshape(len(self._grid), -1)
        excess = heights - heights[:, [np.argmin(heights[0])]]
        # Where hardly any draw lies the heights are uncertain, but they are surely not the lowest.
        occupied = heights[0] <= max(np.quantile(self._heights[0], _OCCUPIED), heights[0].min())
        rivals = on_grid(*self._lines)[occupied & (excess[0] <= _RIVAL * error_of(excess))]
        errors = np.maximum(error_of(lowest), np.ptp(rivals, axis=0) / (2 * _RIVAL))
        return tuple(map(Estimate, lowest[0], np.hypot(errors, self._surface.accuracy * self._spreads)))


def _area(line: Floats) -> float:
    """Positive for an outer edge, and negative for a hole."""
    x, y = (line - line[0]).T
    return float(0.5 * (x[:-1] @ y[1:] - x[1:] @ y[:-1]))
