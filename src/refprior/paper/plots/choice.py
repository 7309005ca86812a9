"""Which figures a scan supports, and the drawing of any of them."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.plots.figures import Destination
from refprior.display.plots.rows import draw_rows
from refprior.display.plots.style import Look, canvas
from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.paper.plots import lines, planes, wording
from refprior.paper.rows import series_of
from refprior.paper.scan_sheets import observed_word
from refprior.scans.exclusion import log_ratios
from refprior.scans.quoted import quoted, unconverted
from refprior.scans.results import Scan, column_of, shifted
from refprior.scans.slices import Slice, select, slice_of


def significance(
    scan: Scan,
    path: Destination = None,
    *,
    x: str | None = None,
    y: str | None = None,
    where: Mapping[str, Any] | None = None,
    **look: Unpack[Look],
) -> Axes:
    """The local significance along a line or over a plane, with the global one if the scan has it.

    It is the first of Z_PP, Z_profile and Z_HPD that any point has. The last is drawn as zero where it is
    negative or has no value.
    """
    part = slice_of(scan, x, y, where)
    if (found := _significances(part)) is None:
        raise InputError("these points have no significance; scan with --significance (significance=True)")
    flat, (values, title) = len(part.axes) == 2, found
    with canvas(path, look, (1.12 if flat else 1.0, 1.0)) as axes:
        (planes if flat else lines).draw_significance(axes, scan, part, values, title + _of_stand_in(scan))
    return axes


def points(
    scan: Scan, path: Destination = None, *, where: Mapping[str, Any] | None = None, **look: Unpack[Look]
) -> Axes:
    """The limits on the strength, or on its quantity, in one row for each point, whatever its coordinates."""
    chosen = select(scan, where or {})
    if all(point.failure for point in chosen):
        raise InputError("none of these points has a result to draw")
    if "quantity" in scan.findings:
        shown = quoted(scan.findings)
        series = series_of(shown.view(chosen), shown.side)[0]
        return draw_rows([point.name for point in chosen], series, shown.heading, path, None, look)
    series, quantity = series_of(chosen)
    reference = (
        None
        if any(point.is_two_sided for point in chosen)
        or scan.findings.get("theory", {}).get("normalised_to", "theory") != "theory"
        else 1.0
    )
    return draw_rows(
        [point.name for point in chosen], series, quantity + _of_stand_in(scan), path, reference, look
    )


KINDS: dict[str, Callable[..., Axes]] = {
    "limits": lines.limits,
    "contours": planes.contours,
    "map": partial(planes.contours, colour=True),
    "significance": significance,
    "points": points,
}


def available(
    scan: Scan, *, x: str | None = None, y: str | None = None, where: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """A caption for each kind of figure that `draw` can make of the scan, the most natural one first."""
    try:
        part = slice_of(scan, x, y, where)
    except InputError:
        if x or y:
            raise
        return _unordered(scan, where)
    curves: Collection[str] = log_ratios(part.points)
    if len(part.axes) == 1 and any(point.is_two_sided for point in part.points):
        keys = {"observed": "lower_limit", "expected": "expected_lower_limits"}
        curves = [curve for curve, key in keys.items() if any(key in point.figures for point in part.points)]
    if not curves:
        return _unordered(scan, where)
    words = {"observed": observed_word(scan), "expected": "expected"}
    kinds = " and ".join(word for name, word in words.items() if name in curves).capitalize()
    method = wording.legend_title(scan, part)
    shown = quoted(scan.findings)
    if len(part.axes) == 1:
        captions = {
            "limits": f"{kinds} {shown.side} limits on {shown.noun} against {part.axes[0]} ({method})."
        }
    else:
        plane = f"in the plane of {part.axes[0]} and {part.axes[1]} ({method})"
        captions = {
            "contours": f"{kinds} exclusion contours {plane}.",
            "map": f"The upper limit on {shown.noun}, with the exclusion contours, {plane}.",
        }
        if "quantity" in scan.findings:
            captions = {"map": f"The {shown.side} limit on {shown.noun} {plane}."}
    further = " The curves of asymptotic CLs are for comparison." * ("cls_observed" in curves)
    if shifted(part.points).any():
        further += (
            " Diamonds mark the points where the nuisances move the yields' prior means, so that averaging "
            "over them and profiling them give markedly different limits."
        )
    captions = {kind: caption + further for kind, caption in captions.items()}
    if _significances(part) is not None:
        sentences = [
            f"Local significance against {' and '.join(part.axes)}",
            wording.global_significance(scan),
        ]
        captions["significance"] = ". ".join(filter(None, sentences)) + "."
    return captions


def draw(scan: Scan, path: Destination = None, *, kind: str | None = None, **options: Any) -> Axes:
    """Draw a scan's most natural figure, or one of the kinds that `available` lists.

    Further keywords are those of that figure's function.
    """
    axes = {key: axis for key in ("x", "y") if (axis := options.pop(key, None)) is not None}
    kind = kind or next(iter(available(scan, **axes, where=options.get("where"))), "points")
    if kind not in KINDS:
        raise InputError(f"no kind of figure is named {kind!r}; choose from {', '.join(KINDS)}")
    if spare := axes.keys() & {"limits": {"y"}, "points": {"x", "y"}}.get(kind, set()):
        raise InputError(f"a figure of {kind} takes no choice of {min(spare)}; leave it out")
    return KINDS[kind](scan, path, **axes, **options)


def _of_stand_in(scan: Scan) -> str:
    return f", for {scan.stand_in}" * bool(scan.stand_in)


def _unordered(scan: Scan, where: Mapping[str, Any] | None) -> dict[str, str]:
    drawable = not all(point.failure for point in select(scan, where or {}))
    shown = quoted(scan.findings) if "quantity" in scan.findings else unconverted(scan.findings)
    return {"points": f"{shown.side.capitalize()} limits on {shown.noun} at each point."} if drawable else {}


def _significances(part: Slice) -> tuple[Floats, str] | None:
    """One measure for all points, and its title. A blind line has only the expected values."""
    for key, title in (
        ("z_pp", "Local significance [σ]"),
        ("z_profile", "Local significance, asymptotic [σ]"),
    ):
        if np.isfinite(values := column_of(part.points, key)).any():
            return np.where(np.isfinite(values), values, np.nan), title
    if any(measured := ["z_hpd" in point.figures for point in part.points]):
        # Z_HPD falls without bound as the posterior's peak nears the null, and then has no value.
        values = np.fmax(column_of(part.points, "z_hpd"), 0.0)
        if (shown := np.isfinite(values) & measured).any():
            return np.where(shown, values, np.nan), "Local significance, HPD [σ]"
    if len(part.axes) == 1 and np.isfinite(column_of(part.points, "expected_z")).any():
        return np.full(len(part.points), np.nan), "Local significance [σ]"
    return None
