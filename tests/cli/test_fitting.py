"""The fit's tables, pictures and report, as commands."""

from pathlib import Path
from unittest.mock import Mock

import pytest


def test_a_workspace_without_a_signal_gets_a_background_only_fit(value, run, write, workspace):
    workspace["channels"][0]["name"] = workspace["observations"][0]["name"] = "../SR"
    name = write("workspace.json", workspace)
    result = value(f"fit {name} --draws 400 --stage likelihood --plot-yields {{channel}}_{{stage}}.png")
    assert result["background_only"] and result["strength"] is result["breakdown"] is None
    (channel,) = result["sample_yields"]["likelihood"]["channels"]
    assert channel["counts"] == [7] and 5 < channel["total"]["values"][0] < 5.2
    assert [path.name for path in Path().glob("*.png")] == ["___SR_likelihood.png"]
    assert "--group applies to the strength" in run(f"fit {name} --group all=*", code=2).stderr
    run(f"report {name}")
    assert "Background-only fit" in Path("report.html").read_text()


def test_a_card_shows_its_strength_and_its_groups(value, write, card):
    name = write("card.txt", f"{card}theory group = rate_error\n")
    result = value(f"fit {name} --draws 400 --tolerance 0.05 --profile --plot-correlations correlations.png")
    assert result["profile"]["values"][20] == pytest.approx(1, abs=0.01)
    assert result["likelihood"]["strength"]["value"] == pytest.approx(0.5, abs=1e-3)
    (group,) = result["breakdown"]["groups"]
    assert (group["name"], group["parameters"]) == ("theory", ["rate_error"])
    assert Path("correlations.png").exists() and list(result["sample_yields"]) == ["prefit", "posterior"]


@pytest.mark.parametrize(
    ("options", "words"),
    [("--bins SR=1,x", "as edges"), ("--bins 2 --bins SR=2", "once for all"), ("--log", "--plot-yields")],
)
def test_bad_options_cost_no_fit(run, options, words):
    assert words in run(f"fit -n 3 -b 1 {options}", code=2).stderr


def test_a_hidden_count_is_shown_nowhere(run, value, write):
    table = "region,observed,background,signal\nCR,12,8,0.1\nVR,654321,5,1\nSR,987654,5,3\n"
    line = (
        f"fit {write('regions.csv', table)} --mask VR --hide S* --draws 200 --stage prefit --stage posterior"
    )
    for own in value(line)["sample_yields"].values():
        assert own["channels"][0]["counts"] == [12, 654321, None]
    assert "987654" not in run(line).output + run(line, "--json").output


@pytest.mark.parametrize("option", ["--asimov", "--toy"])
def test_no_signal_is_injected_into_a_model_that_has_none(run, write, workspace, option):
    name = write("workspace.json", workspace)
    assert "has no signal" in run(f"table {name} {option} r=20", code=2).stderr
    run(f"inspect {name} {option} r=0")


def test_an_asimov_count_is_rounded(run):
    assert " 32.5 " in run("table -b 32.4999999993 --asimov r=0").output


def test_a_masked_signal_region_is_neither_fitted_nor_shown_unasked(run, value, write):
    name = write("regions.csv", "region,observed,background,signal\nCR,12,8,0.1\nSR,987654,5,3\n")
    line = f"fit {name} --mask SR --draws 200"
    assert value(line)["background_only"] and "987654" not in run(line, "--json").output
    assert "987654" in run(line, "--show-masked").output
    assert "an extrapolation" in run(line, "--with-signal").output
    assert not value(f"fit {name} --mask CR --draws 200 --asimov r=1")["background_only"]
    assert "987654" not in run(f"inspect {name} --hide SR").output


def test_a_masked_signal_is_still_a_signal(run, write):
    name = write("regions.csv", "region,observed,background,signal\nCR,12,8,0\nSR,9,5,3\n")
    assert "Only masked channels expect a signal" in run(f"inspect {name} --mask SR").output


def test_a_files_quantity_is_quoted_or_said_to_be_unused(run, value, write):
    write("events.csv", "x\n1\n5\n")
    signal, background = (
        '[signal]\nyield = 1\nshape = "uniform"',
        '[background]\nyield = 2\nshape = "uniform"',
    )
    head = 'quantity = "life [yr] = 8 / r"\nwindow = [0, 10]\n[events]\nfile = "events.csv"\ncolumn = "x"'
    name = write("model.toml", f"{head}\n{signal}\n{background}\n")
    assert "8 / r, is not applied" in run(f"interval {name} --kind central --prior flat").output
    found = value("search -n 3 -b 2 --quantity life=8/r")
    assert found["quantity_limit"] == pytest.approx(8 / found["upper_limit"])
    assert run("limit -n 3 -b 2 --cls --quantity life=8/r").output.count("CLs expected, ") == 5


def test_the_report_takes_cls_groups_and_a_quantity(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("refprior.paper.page.data.plots", Mock())
    monkeypatch.setattr("refprior.paper.page.searches.plot_posterior", Mock())
    monkeypatch.setattr("refprior.paper.pictures.Picture.saved", lambda *given: b"")
    run("report -n 3 -b 2+-0.5 --no-calibrate --cls --group mine=back* --quantity life=8/r")
    page = Path("report.html").read_text()
    assert all(
        words in page for words in ("95% CLs limit", "life: 95% lower limit", "life: CLs limit", " mine<")
    )
    assert "--cls applies to the strength" in run("report -n 3 -b 2 --background-only --cls", code=2).stderr
