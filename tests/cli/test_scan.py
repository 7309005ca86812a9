import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import uproot

NAMES = ["light", "../../heavy", "=1+1", "broken"]


@pytest.fixture
def grid(write, workspace, signal_patch):
    digest = hashlib.sha256(json.dumps(workspace, sort_keys=True).encode()).hexdigest()
    patches = [signal_patch(2), signal_patch(20), signal_patch(40), [{"op": "remove", "path": "/absent"}]]
    patchset = {
        "metadata": {"description": "", "digests": {"sha256": digest}, "labels": ["mass"], "references": {}},
        "patches": [
            {"metadata": {"name": name, "values": [100 * number]}, "patch": patch}
            for number, (name, patch) in enumerate(zip(NAMES, patches, strict=True))
        ],
        "version": "1.0.0",
    }
    return f"{write('w.json', workspace)} --patchset {write('grid.json', patchset)} --tolerance 0.02"


def test_a_scan_keeps_every_point_and_treats_names_as_text(value, grid, tmp_path):
    whole = value(f"scan {grid} --output out/scan", code=2)
    light, heavy, heaviest, broken = whole["points"]
    assert [point["name"] for point in whole["points"]] == NAMES
    assert heavy["values"] == {"mass": 100}
    assert "upper_limit" not in broken and "absent" in broken["error"]
    for point, ratio in ((heavy, 10), (heaviest, 20)):
        assert point["upper_limit"] * ratio == pytest.approx(
            light["upper_limit"], abs=5 * light["upper_limit_error"]
        )

    folder = Path("out/scan")
    assert json.loads((folder / "scan.json").read_text()) == whole
    stored = {(point := json.loads(path.read_text()))["name"]: point for path in folder.glob("points/*")}
    provenance = {key: whole[key] for key in ("format_version", "settings", "versions")}
    assert [stored[name] for name in NAMES] == [point | provenance for point in whole["points"]]
    assert whole["inputs"]["w.json"] == hashlib.sha256(Path("w.json").read_bytes()).hexdigest()
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 2 + 3 + len(NAMES)
    rows = list(csv.DictReader((folder / "scan.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["light", "../../heavy", "'=1+1", "broken"]
    assert (rows[1]["mass"], float(rows[1]["upper_limit"])) == ("100", heavy["upper_limit"])


def test_a_point_is_the_limit_of_its_patch_on_any_number_of_workers(value, run, grid):
    alone = value("limit w.json --patch grid.json --patch-name light --tolerance 0.02 --seed 3")
    for workers in (1, 2):
        point = value(f"scan {grid} --point l* --point *heavy --seed 3 --workers {workers}")["points"][0]
        assert point["upper_limit"] == alone["upper_limit"]
    assert "1 of 2 points are excluded" in run(f"scan {grid} --point l* --point *heavy").stdout
    assert "no point is named" in run(f"scan {grid} --point absent", code=2).stderr


def card_at(card, rate):
    return card.replace("rate    1   5.5", f"rate    {rate}   5.5")


def limits(whole):
    return [(point["name"], point["values"], point["upper_limit"]) for point in whole["points"]]


def test_cards_are_scanned_by_file_by_folder_or_by_mass(value, write, card, tmp_path):
    alone = {}
    for mass, rate in ((120, 2), (125.5, 4)):
        (tmp_path / str(mass)).mkdir()
        write(f"{mass}/only.txt", card_at(card, rate))
        alone[mass] = value(f"limit {write(f'hww_8TeV_mH{mass}.txt', card_at(card, rate))}")["upper_limit"]
    by_mass = [(str(mass), {"mass": mass}, limit) for mass, limit in alone.items()]
    assert limits(value("scan 120 125.5")) == by_mass
    assert limits(value("scan hww_8TeV_mH$MASS.txt --mass 120:130:5.5")) == by_mass
    by_file = limits(value("scan hww_8TeV_mH120.txt hww_8TeV_mH125.5.txt --label mass"))
    assert by_file == [(f"hww_8TeV_mH{name}", *rest) for name, *rest in by_mass]


def test_the_mass_reaches_the_card(value, run, write, card):
    write("card.txt", card + "scale rateParam one sig (@0/100) MH\n")
    light, heavy = value("scan card.txt --mass 100,400")["points"]
    assert light["upper_limit"] == pytest.approx(4 * heavy["upper_limit"], abs=5 * light["upper_limit_error"])
    assert "Every point has the same model" in run(f"scan {write('plain.txt', card)} --mass 1,2").stdout


def test_a_card_s_mass_survives_a_label_and_a_name_without_suffix(value, write, card):
    names = [write(f"card_mH{mass}", card + "scale rateParam one sig (@0/100) MH\n") for mass in (1.5, 4.5)]
    light, heavy = value("scan --tolerance 0.02 --label $m_H$", *names)["points"]
    assert light["values"] == {"$m_H$": 1.5}
    assert light["upper_limit"] == pytest.approx(3 * heavy["upper_limit"], abs=5 * light["upper_limit_error"])


def test_what_the_reader_assumed_is_said_on_resuming_too(run, write):
    write("t.csv", "observed,background,signal_5,signal_6,efficiency\n3,2,4,2,0.5\n")
    for _ in range(2):
        text = run("scan t.csv --output out").stdout
        assert "Columns not used: efficiency" in text and "--label" in text


def test_a_blind_scan_keeps_the_model_s_notes(value, write):
    write("t.csv", "background,background_error,signal_5\n2,0.5,4\n3,0.7,2\n")
    line = f"scan t.csv --covariance {write('c.csv', '1,0.5' + chr(10) + '0.5,1')} --blind --toys 20"
    assert "read as correlations" in str(value(f"{line} --tolerance 0.05")["points"][0]["notes"])


def test_a_scan_replaces_none_of_the_user_s_files(run, write):
    text = "observed,background,m5,m6\n3,2,4,2\n"
    assert "would be lost" in run(f"scan {write('scan.csv', text)} --output .", code=2).stderr
    assert Path("scan.csv").rename("table.csv").read_text() == text
    assert "would be lost" in run("scan table.csv --output . --paper", code=2).stderr
    assert Path("table.csv").read_text() == text


def test_a_figure_goes_into_the_new_folder_and_a_prior_s_file_has_a_digest(value, write):
    write("t.csv", "observed,background,m5,m6\n3,2,4,2\n")
    write("prior.csv", "strength,density\n0,1\n20,1\n")
    whole = value("scan t.csv --plot a/b/limits.png --output a/b --prior prior.csv")
    assert Path("a/b/limits.png").exists() and whole["inputs"].keys() == {"t.csv", "prior.csv"}


def test_single_patches_and_signal_columns_are_points(value, write, workspace, signal_patch):
    patches = [write(f"patch.sbottom_{m}_60.json", signal_patch(1000 / m)) for m in (500, 1000)]
    whole = value(f"scan {write('w.json', workspace)}", *patches)
    assert [list(point["values"].values()) for point in whole["points"]] == [[500], [1000]]
    assert whole["points"][1]["upper_limit"] == value(f"limit w.json --patch {patches[1]}")["upper_limit"]

    write("t.csv", "observed,background,m500,m500_error,m600\n3,2,4,1,2\n")
    first, second = value("scan t.csv")["points"]
    assert first["upper_limit"] == value("limit -n 3 -b 2 -s 4+-1")["upper_limit"]
    assert (second["values"], second["upper_limit"]) == (
        {"m": 600},
        value("limit -n 3 -b 2 -s 2")["upper_limit"],
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "nothing to scan"),
        ("card.txt", "single point"),
        ("card.txt --mass 5:1:1", "FIRST:LAST:STEP"),
        ("card.txt --mass heavy", "the mass"),
        ("card.txt absent.txt", "absent.txt: no such file"),
        ("w.json grid.json", "--patchset grid.json"),
        ("w.json --mass 1,2", "applies to a datacard"),
        ("w.json --patchset grid.json --mass 1", "each make a grid"),
        ("w.json --patchset grid.json --paper", "--output"),
        ("w.json --patchset grid.json --caption a", "add --plot or --paper"),
        ("w.json --patchset grid.json --energy 13000", "add --paper"),
        ("absent.json --paper --output out --energy -1", "give it in GeV"),
        ("w.json --patchset grid.json --scheduler nonsense://", "no Dask scheduler"),
    ],
)
def test_a_grid_that_is_unclear_is_refused(run, write, card, grid, line, message):
    write("card.txt", card)
    assert message in run(f"scan {line}", code=2).stderr


def test_shapes_over_masses_resume_until_a_histogram_changes(value, write, tmp_path):
    def save(heavy):
        with uproot.recreate("shapes.root") as file:
            for name, counts in {
                "data_obs": [9, 4],
                "bkg": [8, 5],
                "sig200": [4, 1],
                "sig400": heavy,
            }.items():
                file[name] = np.array(counts, float), np.arange(3.0)

    def scanned():
        points = value("scan card.txt --mass 200,400 --prior flat --output out")["points"]
        return points, [path.stat().st_ino for path in sorted(tmp_path.glob("out/points/*"))]

    lines = "shapes * * shapes.root $PROCESS\nshapes sig * shapes.root $PROCESS$MASS\nbin a\nobservation -1"
    write("card.txt", f"imax 1\njmax 1\nkmax 0\n{lines}\nbin a a\nprocess sig bkg\nprocess 0 1\nrate -1 -1\n")
    save([1, 2])
    points, files = scanned()
    for point, signal in zip(points, ("4,1", "1,2"), strict=True):
        exact = value(f"limit -n 9,4 -b 8,5 -s {signal} --prior flat")["upper_limit"]
        assert point["upper_limit"] == pytest.approx(exact, abs=4 * point["upper_limit_error"])
    save([2, 4])
    again, files_again = scanned()
    assert again[0] == points[0] and [a == b for a, b in zip(files, files_again, strict=True)] == [
        True,
        False,
    ]
    assert again[1]["upper_limit"] == pytest.approx(points[1]["upper_limit"] / 2, rel=1e-6)
