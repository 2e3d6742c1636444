"""The layout that docs/architecture.md draws is the one that the code has."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests import processes

ROOT = Path(__file__).parents[1]
DRAWING = re.search(
    r"## Layout\n.*?\n\n((?:    .*?\n)+)\n", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
)[1]
LAYERS = [re.findall(r"\w+", line) for line in DRAWING.splitlines() if "--" not in line]
LAYER = {package: n for n, layer in enumerate(LAYERS) for package in layer}
LIGHT = re.findall(r"\w+", DRAWING.rpartition("--")[2])  # under the line that bars TensorFlow
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "tfbert").rglob("*.py")
    if not (path.parent.name == "tfbert" and path.name.startswith("__"))
}


def package(module):
    return module.split(".")[1]


def imported(module):
    """What each of its imports names: a module of ours, or else a library's."""
    names = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            # Only the runtime is copied under another name.
            assert not node.level or package(module) == "runtime", module
            parents = module.split(".")[: -node.level] if node.level else []
            outer = ".".join(filter(None, [*parents, node.module]))
            inner = (f"{outer}.{each.name}" for each in node.names)
            names |= {name if name in TREES else outer for name in inner}
        elif isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
    return names


def test_a_package_imports_only_from_the_layers_below_it():
    assert LAYER.keys() == set(map(package, TREES))
    pairs = {(package(m), package(other)) for m in TREES for other in imported(m) & TREES.keys()}
    assert ("jobs", "training") in pairs
    assert [(a, b) for a, b in pairs if a != b and LAYER[b] <= LAYER[a]] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: imported(module) & TREES.keys() for module in TREES}
    assert set(TopologicalSorter(graph).static_order()) == TREES.keys()


def test_the_lower_layers_and_a_run_s_description_need_no_tensorflow_or_keras():
    light = [m for m in TREES if package(m) in LIGHT]
    assert {"tfbert.runtime.serving", "tfbert.kinds.regression"} <= set(light)
    program = f"""
        import tfbert.data.tables, {", ".join(light)}
        from pathlib import Path
        from tfbert.models.run.description import read_run
        run = read_run(Path({str(ROOT / "tests/released/v1/run")!r}))
        print(*(task.name for task in run.tasks))
    """
    assert processes.python(program, without=["tensorflow", "keras"]) == "tea same score\n"


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements.txt"])
def test_every_library_that_is_imported_is_declared(file):
    def plain(requirement):
        return re.match(r"[\w-]*", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = (ROOT / "requirements.txt").read_text().splitlines()
    declared = set(map(plain, pinned if file == "requirements.txt" else project["dependencies"]))
    declared |= set(map(plain, project["optional-dependencies"]["notebook"]))
    libraries = {name.split(".")[0] for module in TREES for name in imported(module)}
    libraries -= {"tfbert", *sys.stdlib_module_names}
    providers = packages_distributions()
    assert "ml_dtypes" in libraries
    assert [n for n in libraries if not declared & set(map(plain, providers.get(n, [n])))] == []
