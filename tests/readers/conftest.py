import json

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the working folder, so that messages name it briefly."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    return write
