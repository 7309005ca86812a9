"""Exclusion contours and significances in a plane."""

from collections.abc import Mapping
from typing import Any, Unpack

from matplotlib.axes import Axes

from refprior.display.plots import planes
from refprior.display.plots.figures import Destination
from refprior.display.plots.style import (
    Look,
)
from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.paper.plots import wording
from refprior.paper.scan_sheets import observed_word
from refprior.scans.contours import mesh_of
from refprior.scans.exclusion import log_ratios
from refprior.scans.quoted import quoted
from refprior.scans.results import Scan, column_of, shifted
from refprior.scans.slices import Slice, slice_of


def contours(
    scan: Scan,
    path: Destination = None,
    *,
    x: str | None = None,
    y: str | None = None,
    where: Mapping[str, Any] | None = None,
    colour: bool = False,
    grid: bool = True,
    **look: Unpack[Look],
) -> Axes:
    """The observed contour with the theory's ±1σ, and the expected contour with its ±1σ band.

    Parameters
    ----------
    colour
        Show the limit as a colour map. The band is then drawn as lines.
    grid
        Mark the signal points: filled if they are excluded, and with a cross if they have no result.
        A diamond marks those whose nuisances move the yields' prior means enough to matter.
    """
    plane = slice_of(scan, x, y, where)
    curves = {name: logs for name, (logs, _) in log_ratios(plane.points).items()}
    if len(plane.axes) < 2:
        raise InputError(f"the points lie on a line in {plane.axes[0]}; draw limits, not contours")
    if not curves:
        two_sided = any(point.is_two_sided for point in plane.points)
        raise InputError(
            "two-sided limits have no contours; draw the points, or a line of them with --where"
            if two_sided
            else "none of these points has a limit to draw"
        )
    limits = _limits(scan, plane, expected="observed" not in curves) if colour else None
    if "quantity" in scan.findings:
        if not colour:
            raise InputError("the limits are on a quantity, so nothing is excluded; draw their map")
        curves = {}
    texts = _labels(scan, plane), wording.legend_title(scan, plane)
    return planes.draw_contours(
        mesh_of(plane), curves, limits, grid, *texts, path, look, shifted(plane.points), observed_word(scan)
    )


def draw_significance(axes: Axes, scan: Scan, plane: Slice, values: Floats, title: str) -> None:
    """The local significance as a colour map."""
    legend = wording.on_slice(plane, wording.global_significance(scan))
    planes.draw_significance(axes, mesh_of(plane), values, title, _labels(scan, plane), legend)


def _labels(scan: Scan, plane: Slice) -> list[str]:
    return [wording.axis_title(scan, label) for label in plane.axes]


def _limits(scan: Scan, plane: Slice, expected: bool) -> tuple[Floats, str]:
    points = quoted(scan.findings).view(plane.points)
    limits = column_of(points, "expected_limits" if expected else "upper_limit")
    return limits if limits.ndim == 1 else limits[:, 2], "Expected " * expected + wording.limit_title(scan)
