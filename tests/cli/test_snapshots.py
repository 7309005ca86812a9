"""What people see. The figures are checked against independent values elsewhere."""

import re
from pathlib import Path

import pytest

from refprior.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "atlas_sbottom.csv"
EXPECTED_LIMITS = """\
Upper limit (flat prior)
  95% upper limit   5.47194
  Expected, −2σ     2.99573
  Expected, −1σ     3.69509
  Expected, median  5.47194
  Expected, +1σ     7.66717
  Expected, +2σ     11.3346"""
EXAMPLE_SEARCH = """\
Each row as a search of its own (Method 1 reference prior)
  Region  Observed  Background  Verdict   Z_PP   Z_profile  95% limit  68% interval   BRC    Z_BRC  Z_HPD
  SRA     17        17.1 ± 2.8  no claim  -0.06  0.00       10.72      [1.02, 7.44]   0.488  1.23   -
  SRA-L   12        8.4 ± 1.7   no claim  0.94   0.99       11.29      [1.7, 8.41]    1.18   1.51   0.70
  SRA-M   3         5.7 ± 0.8   no claim  -1.35  0.00       4.269      [0.267, 2.65]  0.243  1.12   -
  SRA-H   2         3 ± 1.5     no claim  -0.56  0.00       4.365      [0.314, 2.78]  0.313  1.15   -
  SRB     3         3.3 ± 0.9   no claim  -0.28  0.00       4.983      [0.383, 3.25]  0.472  1.19   -
  SRC     47        37.9 ± 6.2  no claim  0.99   0.98       25.63      [4.39, 19.8]   1.08   1.54   0.92
  SRC22   28        21.2 ± 4.1  no claim  1.03   1.03       19.06      [3.28, 14.6]   1.14   1.56   0.93
  SRC24   12        10.6 ± 2.3  no claim  0.31   0.34       10.08      [1.11, 7.17]   0.657  1.30   -0.26
  SRC26   4         3.7 ± 0.9   no claim  0.02   0.14       5.77       [0.501, 3.87]  0.583  1.23   -2.28
  SRC28   3         2.4 ± 0.6   no claim  0.19   0.35       5.287      [0.467, 3.53]  0.673  1.26   -0.98"""


def first_block(result):
    return result.stdout.split("\n\n")[0].rstrip()


def test_a_limit(run):
    assert run("limit -n 10 -b 1.0+-0.2 -s 1.0+-0.2").stdout == (
        "Upper limit (Method 1 reference prior)\n  95% upper limit  17.3461\n"
    )


def test_a_limit_with_its_expected_ones(run):
    assert first_block(run("limit -n 3 -b 3.3+-0.9 --expected --prior flat")) == EXPECTED_LIMITS


def test_the_example_table(run):
    result = run("search --each", EXAMPLE)
    assert first_block(result) == EXAMPLE_SEARCH
    assert "No region gives a discovery claim." in result.stdout
    assert "the strength is the number of signal events" in result.stdout


def test_the_output_states_how_a_table_was_read(run, write):
    text = "observed,background_top,background_other,signal,mass\n3,2+0.6-0.4,1,1,5\n4,3,1,2,5"
    notes = " ".join(run(f"limit {write('t.csv', text)}").stdout.split())
    for phrase in ("sum of top, other", "not used: mass", "asymmetric error", "taken as independent"):
        assert phrase in notes
    assert "taken as independent" in run("limit t.csv --systematic lumi=2%").stdout


def test_a_name_cannot_drive_the_terminal(run, write):
    path = write("t.json", [{"region": "\x1b[2JA", "observed": 1, "background": 1}])
    assert "[2JA" in run(f"limit {path} --each").stdout
    path = write("t.json", [{"region": "\x1b[2JA", "observed": -1, "background": 1}])
    assert "[2JA" in run(f"limit {path}", code=2).stderr


def test_help_lists_every_command_once_under_its_job(run):
    jobs = {block.split(":")[0]: block for block in run("--help").stdout.split("\n\n")}
    listed = {
        job: re.findall(r"^  ([a-z-]+)  ", block, re.M) for job, block in jobs.items() if job != "Options"
    }
    assert sorted(name for names in listed.values() for name in names) == sorted(main.commands)
    assert "limit" in listed["Get a result"] and "hepdata" in listed["Publish"]


def test_help_lists_the_analysis_first_and_the_rest_by_subject(run):
    sections = {block.split(":")[0]: block for block in run("limit --help").stdout.split("\n\n")}
    assert "--prior" in sections["Options"] and "--patch" not in sections["Options"]
    assert "--patch" in sections["Workspaces"] and "--help" in sections["Output"]
    assert "Counts and yields" not in run("scan --help").stdout


def test_a_count_that_may_hold_a_thousands_separator_is_pointed_out(run):
    assert "read as 2 counts" in run("limit -n 1,200 -b 1,100+-30 -s 1").stdout
    assert "read as" not in run("limit -n 1,20 -b 1,10 -s 1").stdout


def test_a_row_s_verdict_says_when_the_rule_stands_alone(run, write):
    path = write("t.csv", "observed,background\n228,100+-30\n40,1")
    doubtful, clear = run(f"search {path} --each").stdout.splitlines()[2:4]
    assert "discovery" not in doubtful and "  discovery  " in clear


@pytest.mark.parametrize(("power", "at_zero"), [(0, 1), (-0.5, "inf"), (2, 0)])
def test_a_power_prior_has_a_value_at_zero(value, power, at_zero):
    assert value(f"prior -b 1 --strength 0,1 --prior power:{power}")["density"] == [at_zero, 1]
