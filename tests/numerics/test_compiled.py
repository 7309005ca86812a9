import os
import shutil
import subprocess
import sys
from pathlib import Path

import refprior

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


PROBE = """from refprior.models.template.layout import Reshape
from refprior.numerics.compiled import kernel
@kernel
def probe():
    return Reshape.RENORMALISE + 0
print(probe(), sum(probe.stats.cache_hits.values()))
"""


def test_an_edit_to_a_file_without_kernels_renews_the_cache_and_old_ones_go(tmp_path):
    package, cache = tmp_path / "refprior", tmp_path / "cache"
    shutil.copytree(Path(refprior.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe.py").write_text(PROBE)
    older = [cache / f"refprior-{age:016x}" for age in range(1, 8)]
    for age, folder in enumerate([*older, foreign := cache / "another_program"]):
        (folder / "code").mkdir(parents=True)
        os.utime(folder, (1000 - age, 1000 - age))

    def probed():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-B", "-c", "import refprior.probe"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert [probed(), probed()] == ["4 0", "4 1"]
    layout = package / "models" / "template" / "layout.py"
    layout.write_text(layout.read_text().replace("RENORMALISE = 4", "RENORMALISE = 8"))
    assert probed() == "8 0"
    assert [folder.exists() for folder in older] == [True] * 6 + [False] and foreign.exists()


def test_a_users_function_without_a_module_compiles(monkeypatch):
    import numba

    from refprior.numerics import compiled

    listeners = numba.core.event._registered["numba:compile"]
    (notice,) = (one for one in listeners if isinstance(one, compiled._CompilationNotice))
    monkeypatch.setattr(notice, "given", False)
    assert numba.njit(eval("lambda x: x + 1", {}))(1) == 2
    assert not notice.given
