"""HEPData submissions pass its validator, hold the right numbers, and lose no file."""

import re
import tarfile
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import refprior as rp
from refprior.paper.hepdata.submission import submission_files, write_submission

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

# The validator leaves files open, and unpacks archives in a way that Python deprecates.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore:Python 3.14 will:DeprecationWarning"
)


def validated(path):
    """The tables by name, as (entry, data); nothing for an archive."""
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    valid = validator.validate(**{"directory" if path.is_dir() else "archive": str(path)})
    assert valid, [str(message) for messages in validator.get_messages().values() for message in messages]
    if not path.is_dir():
        return {}
    _, *entries = yaml.safe_load_all((path / "submission.yaml").read_text())
    return {e["name"]: (e, yaml.safe_load((path / e["data_file"]).read_text())) for e in entries}


def values(variable):
    return [entry["value"] for entry in variable["values"]]


def write_plainly(result, path):
    write_submission(submission_files(result, {}), path)


def assert_inert(folder):
    for path in folder.glob("*.yaml"):
        stack = list(yaml.safe_load_all(path.read_text()))
        while stack:
            item = stack.pop()
            stack += item.values() if isinstance(item, dict) else item if isinstance(item, list) else []
            assert not (isinstance(item, str) and re.search(r"[$\\]|<\w", item)), item


def test_regions(regions, tmp_path):
    rp.write_hepdata(regions, tmp_path, energy=13000, reaction="P P --> X")
    ((entry, data),) = validated(tmp_path).values()
    assert {"name": "cmenergies", "values": [13000]} in entry["keywords"]
    assert (tmp_path / "thumb_regions.png").read_bytes()[:4] == b"\x89PNG"
    observed, background, visible, limit, expected, p, z = data["dependent_variables"]
    assert values(observed) == [3, 0, 12, 2, 1200, 0, 40]
    assert background["values"][0] == {"value": 3.3, "errors": [{"symerror": 0.9, "label": "total"}]}
    assert background["values"][2] == {"value": 2}
    assert visible["header"]["units"] == "fb"
    assert values(limit) == pytest.approx([point.upper_limit for point in regions.points], rel=1e-5)
    band, (_, low, median, high, _) = expected["values"][0], regions.points[0].expected_limits
    sides = band["errors"][0]["asymerror"]
    assert (band["value"], sides["plus"], sides["minus"]) == pytest.approx(
        (median, high - median, low - median), 1e-4
    )
    assert (values(p)[1], values(z)[1], values(p)[3], values(z)[3]) == (1, "-inf", 0, "inf")
    assert_inert(tmp_path)


def test_a_line_with_a_theory_and_a_failure(line, tmp_path):
    write_plainly(line, tmp_path)
    tables = {name: data for name, (_, data) in validated(tmp_path).items()}
    limits = tables["Upper limits on the cross section"]
    assert values(limits["independent_variables"][0]) == [300, 450, 600, 750, 900]
    *known, missing = values(limits["dependent_variables"][0])
    assert known == pytest.approx([p.upper_limit * 1e3 / p.values["mass"] for p in line.points[:4]], rel=1e-5)
    assert missing == "-"
    assert len(tables["Upper limits on the signal strength"]["dependent_variables"]) == 6
    end = tables["Excluded ranges"]["dependent_variables"][2]["values"][0]
    crossing = 500 * (1 / line["mass=450"].upper_limit) ** 0.25 * 0.9
    assert abs(end["value"] - crossing) < 2 * end["errors"][0]["symerror"]
    assert values(tables["Local significances"]["dependent_variables"][0])[0] == pytest.approx(
        line.points[0].excess, 1e-5
    )


def test_contours_and_nasty_labels(plane, tmp_path):
    write_plainly(plane, tmp_path)
    contour = validated(tmp_path)["Contour, observed"][1]
    (piece,) = plane.findings["exclusion"]["contours"]["observed"]
    assert values(contour["independent_variables"][0]) == pytest.approx([x for x, _ in piece], abs=1)
    assert values(contour["dependent_variables"][0]) == pytest.approx([y for _, y in piece], abs=1)
    assert_inert(tmp_path)


def test_coordinates_that_are_text_missing_or_repeated(unordered, tmp_path):
    write_plainly(unordered, tmp_path)
    (kinds,) = validated(tmp_path)["Local significances"][1]["independent_variables"]
    assert values(kinds)[5] == "100–200"
    assert_inert(tmp_path)
    odd = [
        {},
        {"kind": None},
        {"kind": True},
        {"kind": [1, 2]},
        {"kind": float("inf")},
        {"kind": 1},
        {"kind": 1},
    ]
    points = tuple(replace(point, values=own) for point, own in zip(unordered.points, odd, strict=True))
    write_plainly(replace(unordered, points=points), tmp_path)
    names, kinds = validated(tmp_path)["Local significances"][1]["independent_variables"]
    assert len(set(values(names))) == 7
    assert values(kinds) == ["-", "-", "True", "[1, 2]", "inf", 1, 1]


@pytest.mark.parametrize("name", ["record.tar.gz", "record.zip"])
def test_archives(line, tmp_path, name):
    write_plainly(line, tmp_path / name)
    validated(tmp_path / name)


def test_writing_again_removes_stale_tables_and_keeps_other_files(line, plane, tmp_path):
    write_plainly(plane, tmp_path)
    (tmp_path / "mine.yaml").write_text("mine")
    with pytest.warns(rp.RefpriorWarning, match="mine.yaml"):
        write_plainly(line, tmp_path)
    assert (tmp_path / "mine.yaml").read_text() == "mine"
    (tmp_path / "mine.yaml").unlink()
    assert not any("Contour" in name for name in validated(tmp_path))


@pytest.mark.parametrize("name", ["submission.yaml", "upper_limits_on_the_signal_strength.yaml"])
def test_an_edited_file_is_not_replaced(line, plane, tmp_path, name):
    write_plainly(plane, tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("# checked\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(rp.InputError, match=f"{name} was edited"):
        write_plainly(line, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_paper_of_a_stored_scan(run, line, line_folder, unordered):
    run(f"paper {line_folder} --output out --energy 13000", code=1)
    folder = Path("out").resolve()
    names = {f"{kind}.{end}" for kind in ("limits", "significance") for end in ("pdf", "png")}
    names |= {"report.html", "table.txt", "table.md", "table.tex", "table.csv", "hepdata", "hepdata.tar.gz"}
    assert {path.name for path in folder.glob("[!.]*")} == names
    assert (folder / "limits.pdf").read_bytes().startswith(b"%PDF")
    assert validated(folder / "hepdata")["Excluded ranges"][0]["additional_resources"]
    with tarfile.open(folder / "hepdata.tar.gz") as archive:
        assert sorted(archive.getnames()) == sorted(path.name for path in (folder / "hepdata").iterdir())

    (folder / "significance.pdf").write_text("retouched")
    with pytest.raises(rp.InputError, match=r"significance\.pdf was edited"):
        rp.write_paper(line, folder)
    rp.write_paper(unordered, folder)
    assert {path.name for path in folder.glob("*.pdf")} == {"points.pdf", "significance.pdf"}
    validated(folder / "hepdata")

    rp.write_paper(replace(line, points=line.points[4:], findings={}), folder)
    assert not [*folder.glob("hepdata/*"), *folder.glob("*.gz"), *folder.glob("*.png")]


def test_the_command(run):
    run("hepdata -n 3 -b 1+-0.2 --luminosity 1/pb --output one.tgz")
    validated(Path("one.tgz").resolve())
    assert "name a folder" in run("hepdata -n 3 -b 1 --output submission.yaml", code=2).stderr
