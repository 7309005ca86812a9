import os
import subprocess
import sys

INNER = """from refprior.numerics.compiled import kernel
@kernel
def inner():
    return {}
"""
OUTER = """from inner import inner
from refprior.numerics.compiled import kernel
@kernel
def outer():
    return inner()
print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_the_cache_lies_outside_the_source_and_follows_changes_to_a_callee(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "outer.py").write_text(OUTER)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    outputs = []
    for value in (1, 1, 22):
        if value != 1 or not outputs:
            (source / "inner.py").write_text(INNER.format(value))
        command = [sys.executable, "-B", "-c", "import outer"]
        outputs.append(subprocess.check_output(command, cwd=source, env=environment, text=True).strip())
    assert outputs == ["1 0", "1 1", "22 0"]
    assert sorted(path.name for path in source.iterdir()) == ["inner.py", "outer.py"]


def test_a_users_function_without_a_module_compiles(monkeypatch):
    import numba

    from refprior.numerics import compiled

    listeners = numba.core.event._registered["numba:compile"]
    (notice,) = (one for one in listeners if isinstance(one, compiled._CompilationNotice))
    monkeypatch.setattr(notice, "given", False)
    assert numba.njit(eval("lambda x: x + 1", {}))(1) == 2
    assert not notice.given
