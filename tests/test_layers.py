"""The layers of docs/architecture.md. An import inside a function counts like any other."""

import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from itertools import product
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"run", "cli", "integrations"},
    {"translator", "stream", "sheets"},
    {"edit"},
    {"faces"},
    {"media"},
    {"pixels"},
    {"backends"},
    {"bundle"},
    {"errors", "support"},
]
ENTRY_POINTS = {
    "engine",
    "engine.backends",
    "engine.backends.base",
    "engine.backends.libraries",
    "engine.backends.openvino.backend",
    "engine.backends.openvino.winograd",
    "engine.backends.tensorrt.prebuild",
    "engine.bundle",
    "engine.bundle.graphs",
    "engine.bundle.modules",
    "engine.bundle.tasks",
    "engine.bundle.trained",
    "engine.errors",
    "engine.integrations.traced",
    "engine.media.images",
    "engine.support.arrays",
    "engine.support.atomic",
    "engine.support.console",
}
# Each is the same thing for two backends or devices.
SHARED_NAMES = {
    "backend",
    "batch",
    "changes",
    "compiler",
    "composite",
    "device",
    "driver",
    "passes",
    "sample",
}


def modules(package):
    paths = (path.relative_to(ROOT) for path in (ROOT / package).rglob("*.py"))
    return {".".join(p.with_suffix("").parts).removesuffix(".__init__"): ROOT / p for p in paths}


ENGINE = modules("engine")


def imports(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(name if name in ENGINE else node.module for name in inner)
    return names


GRAPH = {name: imports(path) & ENGINE.keys() for name, path in ENGINE.items() if name != "engine"}


def packages_imported(paths):
    return {name.split(".")[0] for path in paths for name in imports(path)}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("dmit_core", {"engine", "export", "benchmarks"}),
        ("engine", {"export", "benchmarks"}),
        ("export", {"benchmarks"}),
    ],
)
def test_packages_import_one_way(package, forbidden):
    imported = packages_imported(modules(package).values())
    assert package in imported
    assert not imported & forbidden


def test_no_layer_imports_from_one_above_it():
    depth = {place: number for number, layer in enumerate(LAYERS) for place in layer}
    for name, imported in GRAPH.items():
        for other in imported:
            assert other != "engine", name
            assert depth[other.split(".")[1]] >= depth[name.split(".")[1]], (name, other)


def test_no_files_or_folders_import_each_other():
    TopologicalSorter(GRAPH).prepare()
    siblings = defaultdict(set)
    for (name, imported), level in product(GRAPH.items(), (2, 3)):
        for other in imported:
            ours, theirs = (tuple(module.split(".")[:level]) for module in (name, other))
            if ours != theirs and ours[:-1] == theirs[:-1]:
                siblings[ours].add(theirs)
    assert ("engine", "faces") in siblings["engine", "edit"]
    TopologicalSorter(siblings).prepare()


def test_export_uses_only_the_engines_entry_points():
    used = {name for path in modules("export").values() for name in imports(path)}
    assert used & ENGINE.keys() == ENTRY_POINTS


def test_files_share_a_name_only_across_backends_and_devices():
    counts = Counter(path.stem for path in ENGINE.values() if path.stem != "__init__")
    assert {name for name, count in counts.items() if count > 1} == SHARED_NAMES


def test_editing_tracking_and_smoothing_are_not_written_for_pytorch_again():
    places = "engine.backends.cuda.", "engine.pixels.pytorch.", "engine.bundle."
    users = {name for name, path in ENGINE.items() if "torch" in packages_imported([path])}
    others = {name for name in users if not name.startswith(places)}
    assert others == {
        "engine.backends.gpu.tensors",
        "engine.edit.intake",
        "engine.integrations.traced",
    }
