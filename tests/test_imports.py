"""Imports run one way, in the order of the tables in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("convexlearn", "solvers_bench")
    for path in (ROOT / package).rglob("*.py")
}


def imported(node):
    """Also within functions, but not for annotations alone."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            yield whole if whole in MODULES else node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


@pytest.fixture(scope="module")
def imports():
    return {
        name: set(imported(ast.parse(path.read_bytes()))) & MODULES.keys() - {name}
        for name, path in MODULES.items()
    }


def layers(package):
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = manual.split(f"| In `{package.replace('.', '/')}/` |")[1].split("\n\n")[0]
    cells = re.findall(r"^\| (.*?) \|", table, re.M)
    return [name for cell in cells for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)]


@pytest.mark.parametrize("package", ["convexlearn", "convexlearn.fit", "solvers_bench"])
def test_each_layer_imports_only_those_before_it(package, imports):
    order = layers(package)
    layer = {
        name: name.removeprefix(f"{package}.").partition(".")[0]
        for name in MODULES
        if name.startswith(f"{package}.")
    }
    assert sorted(order) == sorted(set(layer.values()))
    upward = [
        (name, other)
        for name in layer
        for other in imports[name] & layer.keys()
        if order.index(layer[other]) > order.index(layer[name])
    ]
    assert upward == []


def test_no_module_imports_itself_by_way_of_others(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(MODULES)


def test_only_the_command_line_knows_the_benchmarks(imports):
    users = {
        name
        for name, others in imports.items()
        if name.startswith("convexlearn") and any(o.startswith("solvers_bench") for o in others)
    }
    assert users == {"convexlearn.cli.bench"}
