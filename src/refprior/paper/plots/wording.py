"""What the figures of a scan call things."""

from refprior.display.numbers import format_credibility, format_number
from refprior.scans.quoted import quoted
from refprior.scans.results import Scan
from refprior.scans.slices import Slice, describe, split_unit, terms_of


def axis_title(scan: Scan, axis: str) -> str:
    """A coordinate, or a difference of two, with its unit in brackets."""
    names, units = zip(*map(split_unit, terms_of(axis, scan.labels)), strict=True)
    return " − ".join(names) + f" [{units[0]}]" * bool(units[0])


def limit_title(scan: Scan) -> str:
    """The quantity that the limits are on."""
    shown = quoted(scan.findings)
    heading = shown.heading.replace("[ub]", "[μb]")
    limits = "limits" if shown.side == "two-sided" else f"{shown.side} limit"
    return f"{format_credibility(scan.settings['credibility'])} {limits} on {heading}"


def legend_title(scan: Scan, part: Slice) -> str:
    """The kind of limit, its prior and the slice."""
    return on_slice(part, f"{format_credibility(scan.settings['credibility'])} credibility, {scan.basis}")


def expected_signal(scan: Scan) -> str:
    """The expected significance is for a strength of 1, which need not be the theory's signal."""
    stated = scan.findings.get("theory", {}).get("normalised_to", "theory")
    stated = "table" if "quantity" in scan.findings else stated
    signals = {"theory": "the signal", "table": "a strength of 1"}
    return f"Expected with {signals.get(stated, f'σ = {stated}')}"


def on_slice(part: Slice, text: str) -> str:
    """The text, after the coordinates that are fixed."""
    return (
        "; ".join(filter(None, [describe(part.where), text[:1].lower() + text[1:]])) if part.where else text
    )


def global_significance(scan: Scan) -> str:
    """The largest excess of the whole scan; empty if its global significance wasn't found."""
    found = scan.findings.get("look_elsewhere", {})
    if found.get("global_z") is None or found.get("local_z") is None:
        return ""
    local, overall = (float(found[key]) for key in ("local_z", "global_z"))
    if overall <= 0:
        return f"Look-elsewhere test: {local:.1f}σ local, no global excess"
    error = float(found.get("global_z_error") or 0)
    spread = f" ± {format_number(error, 1)}" if error >= 0.1 else ""
    return f"Look-elsewhere test: {local:.1f}σ local, {overall:.1f}{spread}σ global"
