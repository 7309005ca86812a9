import csv

import pytest
from click.testing import CliRunner

import refprior as rp
from refprior.cli import main
from refprior.scans.theory import Theory

NASTY = [
    '<script>alert("x")</script><img src=x onerror=alert(1)>',
    r"\input{other} $x^2$ 50% a_b & #1 ~ {",
    "=HYPERLINK(1+1)",
    "[1] a|b *c* `d` ![e](f) www.example.org",
    "*../../up",
    "100-200",
    "μμ é ≥ 2 -- ą " + "long" * 20,
]


@pytest.fixture(scope="session")
def nasty():
    return NASTY


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFPRIOR_DEBUG", "1")

    def run(line, *more, code=0):
        result = CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def regions_file(tmp_path_factory):
    """Nasty names, with no events, no background error, and no background at all among the rows."""
    numbers = [
        (3, 3.3, 0.9),
        (0, 1.5, 0.5),
        (12, 2, 0),
        (2, 0, 0),
        (1200, 1150.5, 40),
        (0, 0, 0),
        (40, 1, 0.2),
    ]
    path = tmp_path_factory.mktemp("input") / "regions.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [[name, *row] for name, row in zip(NASTY, numbers, strict=True)]
        csv.writer(file).writerows([["region", "observed", "background", "background_error"], *rows])
    return path


@pytest.fixture(scope="session")
def regions(regions_file):
    return rp.model_independent_table(regions_file, luminosity="139+-1.7%/fb")


def falling(**masses):
    heavy, light = (*masses.values(), 0)[:2]
    if heavy == 900:
        raise rp.InputError(NASTY[0])
    return rp.CountingModel(rp.Gamma(6 * (500 / heavy) ** 4 / (1 + light / 200), 0.01), rp.Gamma(3, 0.5))


def scanned(values, **options):
    with pytest.warns(rp.RefpriorWarning, match="failed"):
        return rp.scan(falling, values=values, observed=4, expected=True, workers=1, **options)


@pytest.fixture(scope="session")
def line_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("line")


@pytest.fixture(scope="session")
def line(line_folder):
    """A stored scan of one mass, with a theory, significances and a failed point."""
    theory = Theory(lambda mass: 1e3 / mass, normalised_to="theory", unit="fb")
    return scanned({"mass": [300, 450, 600, 750, 900]}, significance=True, theory=theory, output=line_folder)


@pytest.fixture(scope="session")
def plane():
    """Two masses with nasty labels."""
    return scanned({NASTY[0]: [300, 450, 600, 900], NASTY[1]: [0, 100, 200]})


@pytest.fixture(scope="session")
def unordered():
    """Coordinates that are no numbers."""
    return rp.scan(
        lambda kind: rp.CountingModel(len(kind), 1.0),
        values={"kind": NASTY},
        observed=0,
        significance=True,
        workers=1,
    )
