"""Everything that a paper needs of a scan, in one folder."""

from pathlib import Path
from typing import Any

from refprior.display.writing import file_words
from refprior.io.files import PathLike
from refprior.io.generated import (
    HEPDATA_RECORD,
    PAPER_RECORD,
    PARAMETER_FOLDER,
    check_replaceable,
    remove_files,
    replace_files,
    with_record,
)
from refprior.paper.hepdata.submission import submission_files, tar_of, write_submission
from refprior.paper.page.scans import scan_page
from refprior.paper.pictures import pictures_of
from refprior.paper.tables import SUFFIXES, table_text
from refprior.scans.results import Scan


def write_paper(
    scan: Scan,
    folder: PathLike,
    style: str | None = None,
    *,
    energy: float | None = None,
    reaction: str | None = None,
    **look: Any,
) -> list[Path]:
    """Write the figures (PDF and PNG), the table in four formats, report.html, hepdata/ and hepdata.tar.gz.

    Returns their paths. They replace the files of an earlier call; if one was edited, nothing is written.
    Each of several parameters of interest gets a folder of its own, ``poi_NAME``.

    Parameters
    ----------
    style, **look
        The figures' style, and their ``experiment`` and ``caption``.
    energy, reaction
        As in `write_hepdata`.
    """
    if names := scan.parameters:
        folders = (Path(folder, PARAMETER_FOLDER + word) for word in file_words(names))
        keywords = {"energy": energy, "reaction": reaction, **look}
        pairs = zip(names, folders, strict=True)
        return [path for name, own in pairs for path in write_paper(scan.of(name), own, style, **keywords)]
    folder, pictures = Path(folder), pictures_of(scan, style=style, **look)
    files = {
        f"{kind}.{end}": picture.saved(end) for kind, picture in pictures.items() for end in ("pdf", "png")
    }
    texts = {f"table{suffix}": table_text(scan, format) for suffix, format in SUFFIXES.items()}
    texts["report.html"] = scan_page(scan, pictures).html()
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    # Where every point failed, the report says why, and there is nothing to submit.
    submitted = len(scan.failures) < len(scan.points)
    submission = submission_files(scan, pictures, energy, reaction) if submitted else {}
    files |= {"hepdata.tar.gz": tar_of(submission)} if submitted else {}
    recorded, index = with_record(files, PAPER_RECORD.name), folder / HEPDATA_RECORD
    check_replaceable(recorded, folder / PAPER_RECORD)
    check_replaceable(submission, index)
    remove_files(index)
    replace_files(recorded, folder / PAPER_RECORD)
    if submitted:
        write_submission(submission, index.parent)
    return [*(folder / name for name in files), *[index.parent] * submitted]
