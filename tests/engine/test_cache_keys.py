"""A cache's key covers all the code that its backend imports."""

import ast
import shutil

import pytest

from engine.backends.openvino.compiled_cache import GRAPHS
from engine.backends.tensorrt.engine_cache import ENGINES
from engine.support import cache
from engine.support.cache import SOURCE_ROOT


def imported_files(module):
    """The project's files that `module` reaches, lazy imports included, relative to the root."""
    found, names = set(), [module]
    while names:
        stem = SOURCE_ROOT.joinpath(*names.pop().split("."))
        for file in {stem.with_suffix(".py"), stem / "__init__.py"} - found:
            if not file.is_file():
                continue
            found.add(file)
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.Import):
                    names += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    names += [node.module, *(f"{node.module}.{a.name}" for a in node.names)]
    return {file.relative_to(SOURCE_ROOT).as_posix() for file in found}


@pytest.mark.parametrize("disk_cache", [GRAPHS, ENGINES], ids=lambda each: each.folder)
def test_a_change_to_any_file_of_a_backend_changes_its_key(disk_cache, tmp_path, monkeypatch):
    files = imported_files(f"engine.backends.{disk_cache.folder}.backend")
    # Error classes and file handling do not shape what is built.
    files = {name for name in files if not name.startswith(("engine/errors", "engine/support"))}
    assert "engine/bundle/graphs.py" in files
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE_ROOT / name, tmp_path / name)
    monkeypatch.setattr(cache, "SOURCE_ROOT", tmp_path)
    for name in files:
        before = disk_cache.entry("label", "key").path
        with (tmp_path / name).open("a") as file:
            file.write("# changed\n")
        cache.source_digest.cache_clear()
        assert disk_cache.entry("label", "key").path != before, name
