"""The manual's links lead somewhere, its examples run, and the public names load."""

import doctest
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import refprior as rp
from refprior.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
# For commands whose output the manual doesn't show.
QUICK_DEFAULTS = {"scan": {"tolerance": 0.03}}


def read(path):
    return path.read_text(encoding="utf-8")


def place(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=place)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """A folder with the examples, and with small files under the names that the manual uses for a user's.

    The grid keeps four points, on both sides of the exclusion contour.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFPRIOR_DEBUG", "1")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/grid/BkgOnly.json", "BkgOnly.json")
    patchset = json.loads(Path("examples/grid/patchset.json").read_text(encoding="utf-8"))
    patchset["patches"] = [patchset["patches"][i] for i in (3, 12, 14, 33)]
    card = Path("examples/card.txt").read_text(encoding="utf-8")
    files = {
        **dict.fromkeys(("patchset.json", "examples/grid/patchset.json"), json.dumps(patchset)),
        "patch.json": json.dumps(patchset["patches"][1]["patch"]),
        **dict.fromkeys(("card.txt", "card1.txt", "card2.txt"), card),
        "regions.csv": "region,observed,background,background_error,signal\n"
        "A,12,8.4,1.7,1.1\nB,3,5.7,0.8,2.4\n",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES.search(read(page))], ids=place)
def test_examples(page, stand_ins):
    """Each example runs. A text block straight after a command is what that command prints first."""
    names = {"__name__": "__main__"}
    for language, code, shown in EXAMPLES.findall(read(page)):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^refprior (.*)", code.replace("\\\n", ""), re.M) if language == "sh" else ():
            words, defaults = shlex.split(line, comments=True), None if shown else QUICK_DEFAULTS
            result = CliRunner().invoke(main, words, catch_exceptions=False, default_map=defaults)
            assert result.exit_code == 0, f"{line}\n{result.output}"
            assert result.stdout.startswith(shown)


def test_the_notebook_goes_from_a_workspace_to_a_figure(tmp_path, monkeypatch):
    """Its cells run in this process, which spares a Jupyter kernel and a second compilation."""
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    names = {}
    for cell in json.loads(read(Path("workspace_to_figure.ipynb")))["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
    assert Path("limits.pdf").read_bytes().startswith(b"%PDF")
    assert len(rp.exclusion(names["scan"]).ranges["expected"]) == 1


def test_docstring_examples():
    from refprior.scans import running

    outcome = doctest.testmod(running)
    assert outcome.attempted and not outcome.failed


def test_the_reference_lists_every_public_name_and_command():
    reference = ROOT / "docs" / "reference"
    assert set(re.findall(r"refprior\.(?:\w+\.)*(\w+)", read(reference / "api.md"))) >= set(rp.__all__)
    assert set(re.findall(r"`([\w-]+)`", read(reference / "command-line.md"))) >= set(main.commands)


def test_the_version_is_stated_alike():
    version = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["version"]
    assert yaml.safe_load(read(ROOT / "CITATION.cff"))["version"] == version
    assert re.search(r"## (\S+)", read(ROOT / "CHANGELOG.md"))[1] == version


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in read(ROOT / "README.md").splitlines() if "pytest" in line)
    assert command in read(ROOT / ".ci" / "run").splitlines()


def test_public_names_load():
    fixed = {
        "CountingModel",
        "CustomModel",
        "Gamma",
        "UnbinnedModel",
        "load",
        "posterior",
        "search",
        "significance",
    }
    assert fixed <= {name for name in rp.__all__ if getattr(rp, name)}


def test_a_limit_loads_no_heavy_package():
    script = (
        "import sys, refprior as rp; rp.posterior(rp.CountingModel(1, 1), 3).upper_limit();"
        "print([name for name in ('scipy.stats', 'matplotlib', 'pyhf', 'uproot') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
