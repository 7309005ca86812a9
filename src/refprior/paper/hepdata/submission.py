"""A HEPData submission as a folder, or as an archive to upload."""

import gzip
import io
import re
import tarfile
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from refprior.display.numbers import format_credibility
from refprior.display.writing import write_atomically
from refprior.engines.protocol import PRIOR_TITLES
from refprior.errors import InputError, RefpriorWarning
from refprior.inference.joint import JointPosterior
from refprior.io.files import PathLike
from refprior.io.generated import HEPDATA_RECORD, replace_files, with_record
from refprior.paper.hepdata.contents import RecordTable, joint_tables, region_tables, scan_tables
from refprior.paper.hepdata.documents import data_document, description, inert, yaml_bytes
from refprior.paper.joint import joint_methods, joint_pictures
from refprior.paper.methods import cited, methods_of
from refprior.paper.pictures import Picture, pictures_of
from refprior.paper.regions import ModelIndependentTable
from refprior.scans.results import Scan

_INDEX = HEPDATA_RECORD.name
_LONGEST_KEYWORD = 128


def write_hepdata(
    result: Scan | ModelIndependentTable | JointPosterior,
    path: PathLike,
    *,
    energy: float | None = None,
    reaction: str | None = None,
    **look: Any,
) -> None:
    """Write a HEPData submission: an archive if ``path`` ends in .tar.gz, .tgz or .zip, or else a folder.

    Parameters
    ----------
    energy, reaction
        Keywords for HEPData's search: the centre-of-mass energy in GeV, and such as ``"P P --> GLUINO X"``.
    **look
        ``style``, ``experiment`` and ``caption`` of the figures.
    """
    if isinstance(result, JointPosterior):
        methods, tables, pictures = joint_methods(result), joint_tables(result), joint_pictures(result, look)
        about = _About(result.engine.prior.name, methods, "pseudo-data" * (not result.model.has_real_data))
        files = _files(about, tables, pictures, search_keywords(energy, reaction) | {"phrases": ["Bayesian"]})
    elif isinstance(result, Scan | ModelIndependentTable):
        files = submission_files(result, pictures_of(result, **look), energy, reaction)
    else:
        raise InputError(
            f"a {type(result).__name__} has no record; give a scan, a model-independent table or a "
            "joint posterior"
        )
    write_submission(files, Path(path))


def submission_files(
    result: Scan | ModelIndependentTable,
    pictures: Mapping[str, Picture],
    energy: float | None = None,
    reaction: str | None = None,
) -> dict[str, bytes]:
    """The content of each file, by its name; the index comes last."""
    if len(result.failures) == len(result.points):
        raise InputError("every point failed, so there is nothing to submit to HEPData")
    stand_in, tables = (
        (result.stand_in, scan_tables(result)) if isinstance(result, Scan) else ("", region_tables(result))
    )
    about = _About(result.settings["prior"], methods_of(result), stand_in, result.settings["credibility"])
    return _files(about, tables, pictures, search_keywords(energy, reaction))


class _About(NamedTuple):
    """What all the tables of a record share."""

    prior: str
    methods: str
    stand_in: str | None
    credibility: float = 0.95


def _files(
    about: _About,
    tables: Iterable[RecordTable],
    pictures: Mapping[str, Picture],
    keywords: Mapping[str, list[Any]],
) -> dict[str, bytes]:
    qualifiers: list[dict[str, Any]] = [
        {"name": "Credibility", "value": format_credibility(about.credibility)},
        {"name": "Prior", "value": PRIOR_TITLES[about.prior]},
    ]
    qualifiers += [
        {"name": "SQRT(S)", "units": "GeV", "value": own} for own in keywords.get("cmenergies", ())
    ]
    inputs: list[str] = []
    if about.stand_in:
        qualifiers.append({"name": "Data", "value": f"{about.stand_in}, not real"})
        inputs = [f"These results are for {about.stand_in}, not for real data."]
    index: list[dict[str, Any]] = [{"comment": description([*inputs, about.methods, *cited(about.methods)])}]
    files: dict[str, bytes] = {}
    for table in tables:
        sheet, name = table.sheet, re.sub(r"\W+", "_", table.name.lower()) + ".yaml"
        relevant = qualifiers if table.of_limits else qualifiers[1:]
        if table.of_cls:
            level = {"name": "CL", "value": qualifiers[0]["value"]}
            relevant = [level, {"name": "Method", "value": "asymptotic CLs"}, *qualifiers[2:]]
        files[name] = yaml_bytes([data_document(sheet.columns, table.independent, relevant)])
        own = dict(keywords) | ({"observables": [table.observable]} if table.observable else {})
        entry = {
            "name": table.name,
            "description": description([f"{sheet.title}.", *inputs, sheet.conclusion, *sheet.notes]),
            "keywords": [{"name": key, "values": list(values)} for key, values in own.items()],
            "data_file": name,
        }
        if kind := next((kind for kind in table.pictures if kind in pictures), None):
            files[f"{kind}.png"], files[f"thumb_{kind}.png"] = (
                pictures[kind].saved("png"),
                pictures[kind].thumbnail(),
            )
            entry["additional_resources"] = [
                {"description": "Image file", "location": f"{kind}.png"},
                {"description": "Thumbnail image file", "location": f"thumb_{kind}.png"},
            ]
        index.append(entry)
    files[_INDEX] = yaml_bytes(index, compact=False)
    return with_record(files, _INDEX)


def write_submission(files: Mapping[str, bytes], path: Path) -> None:
    """Write `submission_files` as the archive or the folder that the name asks for."""
    if path.name.lower().endswith((".tar.gz", ".tgz")):
        write_atomically(path, tar_of(files))
    elif path.suffix.lower() == ".zip":
        write_atomically(path, _zip(files))
    elif path.suffix.lower() in (".yaml", ".yml", ".tar", ".gz") or path.is_file():
        raise InputError(f"{path} cannot hold a HEPData submission; name a folder, a .tar.gz or a .zip")
    else:
        _write_folder(files, path)


def search_keywords(energy: float | None, reaction: str | None) -> dict[str, list[Any]]:
    """The keywords of every table, checked."""
    if energy is not None and not 0 < energy < float("inf"):
        raise InputError(f"the energy is {energy}; give it in GeV, as in 13000")
    if reaction and len(reaction) > _LONGEST_KEYWORD:
        raise InputError(f"the reaction is longer than HEPData's {_LONGEST_KEYWORD} characters; shorten it")
    keywords: dict[str, list[Any]] = {"phrases": ["Upper Limit", "Bayesian"]}
    keywords |= {"cmenergies": [float(energy)]} if energy else {}
    return keywords | ({"reactions": [inert(reaction)]} if reaction else {})


def _write_folder(files: Mapping[str, bytes], folder: Path) -> None:
    """HEPData allows no file that the index omits, so the index itself records which files are ours."""
    replace_files(files, folder / _INDEX)
    if others := sorted(path.name for path in folder.iterdir() if path.name not in files):
        warnings.warn(
            f"{folder} also holds {', '.join(others[:5])}{' and more' * (len(others) > 5)}, which "
            "the submission does not list; HEPData refuses such a folder, so upload the archive instead",
            RefpriorWarning,
            stacklevel=4,
        )


def tar_of(files: Mapping[str, bytes]) -> bytes:
    """The files as a .tar.gz archive."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def _zip(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
