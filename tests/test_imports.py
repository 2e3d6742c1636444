"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
ORDER = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "tfbert").rglob("*.py")
    if not (path.parent.name == "tfbert" and path.name.startswith("__"))
}


def imported(module):
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
        elif isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
    return names & MODULES.keys()


def test_a_package_imports_only_from_those_below_it():
    def rank(module):
        return ORDER.index(module.split(".")[1])

    pairs = [(module, other) for module in MODULES for other in imported(module)]
    assert ("tfbert.jobs.finetune", "tfbert.training.loop") in pairs
    assert [(module, other) for module, other in pairs if rank(other) < rank(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    in_order = TopologicalSorter({module: imported(module) for module in MODULES}).static_order()
    assert set(in_order) == MODULES.keys()
