import json

import pytest
from click.testing import CliRunner

from refprior.cli import main


@pytest.fixture
def run(monkeypatch):
    """Runs the command in this process, and checks its exit code."""
    monkeypatch.setenv("REFPRIOR_DEBUG", "1")

    def run(line, *more, code=0):
        result = CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def value(run):
    """The one strict JSON value that a command prints."""

    def value(line, *more, code=0):
        return json.loads(run(line, *more, "--json", code=code).stdout, parse_constant=pytest.fail)

    return value


@pytest.fixture
def workspace():
    """Seven events on a background of 5 ± 10%, with no signal yet."""
    error = {"name": "norm", "type": "normsys", "data": {"hi": 1.1, "lo": 0.9}}
    return {
        "channels": [
            {"name": "SR", "samples": [{"name": "background", "data": [5.0], "modifiers": [error]}]}
        ],
        "observations": [{"name": "SR", "data": [7.0]}],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


@pytest.fixture
def signal_patch():
    def signal_patch(events):
        strength = {"name": "mu", "type": "normfactor", "data": None}
        sample = {"name": "signal", "data": [events], "modifiers": [strength]}
        return [{"op": "add", "path": "/channels/0/samples/1", "value": sample}]

    return signal_patch


@pytest.fixture
def card():
    return """imax 1
jmax 1
kmax 2
bin one
observation 6
bin     one one
process sig bkg
process 0   1
rate    1   5.5
lumi lnN 1.1 -
rate_error lnN - 1.3
"""
