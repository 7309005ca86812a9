"""A scan's folder: one file for each point as it finishes, and the whole scan at the end."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from refprior.display.formats import csv_text, json_text
from refprior.display.report import naming, with_errors
from refprior.display.writing import safe_name, write_atomically
from refprior.engines.protocol import PRIOR_TITLES
from refprior.errors import InputError, RefpriorError, RefpriorWarning
from refprior.io.files import PathLike, read_json
from refprior.io.generated import HEPDATA_RECORD, PAPER_RECORD, PARAMETER_FOLDER, remove_files
from refprior.io.histfactory.fields import member, typed
from refprior.numerics.estimate import Estimate
from refprior.scans.exclusion import with_exclusion
from refprior.scans.points import Point
from refprior.scans.results import FORMAT_VERSION, Scan

_BANDS = ("minus2", "minus1", "median", "plus1", "plus2")
_FURTHER_COLUMNS = (
    "z_pp",
    "z_hpd",
    "z_brc",
    "brc",
    "expected_z",
    "cross_section_limit",
    "theory_cross_section",
    "z_profile",
    "cls_limit",
    "quantity_limit",
    "lower_limit",
)
_UNFINISHED = "points/.unfinished"
_NOT_FIGURES = ("name", "values", "error", "digest", "format_version", "settings", "versions")
_NOT_FINDINGS = ("format_version", "labels", "points", "settings", "versions", "inputs")


class ScanFolder:
    """``scan.json``, ``scan.csv``, and the files under ``points``, each of which is whole or absent.

    Attributes
    ----------
    earlier
        The findings of the last scan that finished here.
    """

    def __init__(self, folder: PathLike, provenance: Mapping[str, Any]) -> None:
        self._folder, self._provenance = Path(folder), {"format_version": FORMAT_VERSION, **provenance}
        # Reading it also refuses to replace a file that is not ours, or is a later release's.
        whole, rows = self._folder / "scan.json", self._folder / "scan.csv"
        try:
            self.earlier = _read(whole).findings if whole.exists() else {}
        except InputError as error:
            raise InputError(
                f"{error}. To scan into this folder, move that file away; the finished points are kept"
            ) from None
        if rows.exists() and not (whole.exists() or (self._folder / "points").exists()):
            raise InputError(f"{rows} is no scan's, and would be lost; move it away, or name another folder")
        (self._folder / "points").mkdir(parents=True, exist_ok=True)

    def stored(self, name: str) -> Point | None:
        """The result kept for a point, unless there is none or it is damaged."""
        try:
            document = read_json(self._path(name))
            point = _point(document, name)
        except InputError:
            return None
        return point if document.get("format_version") == FORMAT_VERSION and not point.failure else None

    def write_point(self, point: Point) -> None:
        """Keep one point. A failure doesn't replace a result, which is of use if its input comes back."""
        (self._folder / _UNFINISHED).touch()
        if not (point.failure and self.stored(point.name)):
            write_atomically(
                self._path(point.name), json_text({**point.as_dict(), **self._provenance}) + "\n"
            )

    def write_scan(self, scan: Scan, redrawn: bool = False) -> None:
        """Write every point as JSON and as CSV, after removing what was made of an earlier, other scan.

        That is warned of, unless the paper's files are about to be ``redrawn``.
        """
        folder, content = self._folder, (json_text(scan.as_dict()) + "\n").encode()
        if not ((whole := folder / "scan.json").exists() and whole.read_bytes() == content):
            (folder / "scan.csv").unlink(missing_ok=True)
            for own in (folder, *folder.glob(f"{PARAMETER_FOLDER}*/")):
                if not remove_files(own / PAPER_RECORD):
                    continue
                remove_files(own / HEPDATA_RECORD)
                if not redrawn:
                    warnings.warn(
                        f"the figures, tables, report and HEPData record in {own} were an earlier scan's, "
                        "and are removed unless edited; `refprior paper` (write_paper) makes them anew",
                        RefpriorWarning,
                        stacklevel=4,
                    )
        write_atomically(whole, content)
        write_atomically(folder / "scan.csv", csv_text(_rows(scan)))
        (folder / _UNFINISHED).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        # The digest keeps apart names that differ only in case or in the characters replaced.
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:10]
        return self._folder / "points" / f"{safe_name(name)}.{digest}.json"


def load_scan(path: PathLike) -> Scan:
    """Read a finished scan from its folder or its ``scan.json``."""
    path = Path(path)
    if (path / "points").is_dir() and not (path / "scan.json").exists():
        raise InputError(f"{path}: the scan did not finish; run the same command again, and it resumes")
    file = path / "scan.json" if path.is_dir() else path
    scan = _read(file)
    if file.name == "scan.json" and (file.parent / _UNFINISHED).exists():
        warnings.warn(
            f"a later scan in {file.parent} has not finished, so these are the results of the one before it",
            RefpriorWarning,
            stacklevel=2,
        )
    return scan


def _read(file: Path) -> Scan:
    place, document = str(file), read_json(file)
    if not (isinstance(document, dict) and "labels" in document and "points" in document):
        raise InputError(f"{place} is not a scan; give the folder or the scan.json of refprior scan")
    if (version := document.get("format_version", 0)) not in range(FORMAT_VERSION + 1):
        raise InputError(f"{place} has format version {version!r}; upgrade refprior to read it")
    entries = member(document, "points", list, place)
    points = tuple(_point(entry, f"{place}, point {number}") for number, entry in enumerate(entries, 1))
    if version == 0:
        document |= {"settings": _settings_of(points), "versions": {}, "inputs": {}}
    settings, versions, inputs = (member(document, key, dict, place) for key in _NOT_FINDINGS[3:])
    if settings.get("prior") not in list(PRIOR_TITLES) or not isinstance(settings.get("credibility"), float):
        raise InputError(f"{place}: the settings must give the prior and the credibility")
    findings = {
        key: _restored(member(document, key, dict, place), f"{place}, {key}")
        for key in document
        if key not in _NOT_FINDINGS
    }
    labels = tuple(typed(label, str, f"{place}, labels") for label in member(document, "labels", list, place))
    scan = Scan(labels, points, settings, versions, inputs, findings)
    return with_exclusion(scan) if version == 0 else scan


def as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Figures as they come back from a file, so that a resumed scan equals a fresh one."""
    return dict(_restored(json.loads(json_text(values)), "the result"))


def _settings_of(points: tuple[Point, ...]) -> dict[str, Any]:
    """Files without a format version have the settings only in each point."""
    figures = next((point.figures for point in points if point.figures), {})
    prior = figures.get("prior", "method1")
    return {
        "prior": prior,
        "prior_text": prior,
        "credibility": figures.get("credibility", 0.95),
        "tolerance": figures.get("tolerance"),
        "seed": figures.get("seed"),
        "expected": "expected_limits" in figures,
        "significance": False,
    }


def _point(entry: Any, place: str) -> Point:
    name, values = member(entry, "name", str, place), member(entry, "values", dict, place)
    if "error" in entry:
        return Point(name, values, failure=RefpriorError(member(entry, "error", str, place)))
    figures = _restored({key: value for key, value in entry.items() if key not in _NOT_FIGURES}, place)
    point = Point(name, values, figures, digest=entry.get("digest"))
    for own in member(figures, "pois", dict, place).values() if "pois" in figures else [figures]:
        _check_figures(typed(own, dict, place), place)
    return point


def _check_figures(figures: dict[str, Any], place: str) -> None:
    point = Point("", figures=figures)
    limit, bands = point.upper_limit, point.expected_limits
    limits = [limit] * (limit is not None) + ([] if bands is None else typed(bands, list, place))
    if len(limits) not in (1, 5, 6) or not all(isinstance(value, Estimate) for value in limits):
        raise InputError(f"{place}: its limits or their errors are missing; run the scan again")
    if "cls_limit" in figures:
        given = [figures["cls_limit"], *member(figures, "cls_expected_limits", list, place)]
        if len(given) != 6 or not all(isinstance(value, Estimate) for value in given):
            raise InputError(f"{place}: its CLs limits or their errors are missing; run the scan again")
    if point.mean_shift is not None:
        member(point.mean_shift, "summary", str, place)
        for parameter in member(point.mean_shift, "parameters", list, place):
            typed(parameter, str, place)
    lower = [figures["lower_limit"]] if "lower_limit" in figures else []
    lower += typed(figures.get("expected_lower_limits", []), list, place)
    if len(lower) not in (0, len(limits)) or not all(isinstance(value, Estimate) for value in lower):
        raise InputError(f"{place}: its lower limits or their errors are missing; run the scan again")


def _restored(value: Any, place: str) -> Any:
    """Each number that has a ``<key>_error`` beside it as an `Estimate`."""
    if isinstance(value, list):
        return [_restored(item, place) for item in value]
    if not isinstance(value, dict):
        return value
    restored = {key: _restored(item, place) for key, item in value.items()}
    for key in value:
        if (error := f"{key}_error") in value:
            try:
                restored[key], restored[error] = _estimates(value[key], value[error])
            except (TypeError, ValueError):
                raise InputError(f"{place}: {key} and {error} must be numbers, as many of each") from None
    return restored


def _estimates(value: Any, error: Any) -> tuple[Any, Any]:
    if isinstance(value, list):
        pairs = [_estimates(*pair) for pair in zip(value, error, strict=True)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if value is None:
        return None, None
    size = float("nan" if error is None else error)
    return Estimate(float(value), size), size


def _rows(scan: Scan) -> list[list[Any]]:
    """The failure ends the columns that every scan has; those that depend on its options come after it."""

    points = [point.of(name) for point in scan.points for name in scan.parameters] or scan.points
    marked = any(point.mean_shift for point in points)

    def cells(point: Point) -> dict[str, Any]:
        figures = {key: point.figures.get(key) for key in ("upper_limit", "upper_limit_error")}
        bands = dict(zip(_BANDS, point.expected_limits or (), strict=False))
        cls_bands = dict(zip(_BANDS, point.figures.get("cls_expected_limits", ()), strict=False))
        quantity_bands = dict(zip(_BANDS, point.figures.get("expected_quantity_limits", ()), strict=False))
        lower_bands = dict(zip(_BANDS, point.figures.get("expected_lower_limits", ()), strict=False))
        shifting = "; ".join(point.mean_shift["parameters"]) if point.mean_shift else ""
        further = [name for key in _FURTHER_COLUMNS for name in (key, f"{key}_error")]
        return (
            figures
            | {f"expected_{band}": limit for band, limit in bands.items()}
            | {"error": str(point.failure or "")}
            | {f"expected_{band}_error": limit.error for band, limit in bands.items()}
            | {name: point.figures[name] for name in further if name in point.figures}
            | with_errors(**{f"cls_expected_{band}": limit for band, limit in cls_bands.items()})
            | with_errors(**{f"expected_quantity_{band}": limit for band, limit in quantity_bands.items()})
            | with_errors(**{f"expected_lower_{band}": limit for band, limit in lower_bands.items()})
            | naming(point.figures.get("parameter", ""))
            | ({"mean_shift": shifting} if marked else {})
        )

    rows = [cells(point) for point in points]
    names = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    return [
        ["name", *scan.labels, *names],
        *(
            [point.name, *map(point.values.get, scan.labels), *map(row.get, names)]
            for point, row in zip(points, rows, strict=True)
        ),
    ]
