import json
import os
from pathlib import Path

import pytest
from cluster import Cluster
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public likelihoods, datacards and events, which the project does not ship."""
    folder = Path(os.environ.get("REFPRIOR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data files are absent; set REFPRIOR_DATA to their folder")
    return folder


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """A real scheduler and two workers on loopback, each in a process of its own."""
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def dask_address(dask_cluster):
    return dask_cluster.address


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the working folder, so that messages name it briefly."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    return write
