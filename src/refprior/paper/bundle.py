"""Everything that a paper needs of a scan, in one folder."""

from pathlib import Path
from typing import Any

from refprior.io.files import PathLike
from refprior.io.writing import write_atomically
from refprior.paper import folders
from refprior.paper.hepdata.submission import submission_files, write_submission
from refprior.paper.page.scans import scan_page
from refprior.paper.pictures import pictures_of
from refprior.paper.tables import SUFFIXES, table_text
from refprior.scans.results import Scan

_RECORD = ".refprior-paper"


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

    Returns their paths. Figures of an earlier call that the scan no longer supports are removed.

    Parameters
    ----------
    style, **look
        The figures' style, and their ``experiment`` and ``caption``.
    energy, reaction
        As in `write_hepdata`.
    """
    folder, pictures = Path(folder), pictures_of(scan, style=style, **look)
    files = {
        f"{kind}.{end}": picture.saved(end) for kind, picture in pictures.items() for end in ("pdf", "png")
    }
    texts = {f"table{suffix}": table_text(scan, format) for suffix, format in SUFFIXES.items()}
    texts["report.html"] = scan_page(scan, pictures).html()
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    # Where every point failed, the report says why, and there is nothing to submit.
    submitted = len(scan.failures) < len(scan.points)
    record = submission_files(scan, pictures, energy, reaction) if submitted else {}
    folder.mkdir(parents=True, exist_ok=True)
    for path in folders.unchanged(folder / _RECORD):
        if path.name not in files:
            path.unlink()
    for name, content in (files | {_RECORD: folders.listing(files)}).items():
        write_atomically(folder / name, content)
    targets = [folder / "hepdata.tar.gz", folder / "hepdata"]
    if not submitted:
        for path in (targets[0], *folders.unchanged(targets[1] / "submission.yaml")):
            path.unlink(missing_ok=True)
        targets = []
    for target in targets:
        write_submission(record, target)
    return [*(folder / name for name in files), *targets]
