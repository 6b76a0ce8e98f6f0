"""The manual says what the product does, and imports run one way."""

import ast
import re

import pytest

import convexlearn as cl
from convexlearn.spec.reference import markdown
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "data",
    "functions",
    "structures",
    "losses",
    "penalties",
    "kernels",
    "expansions",
    "features",
    "spec",
]
LAYERS += ["problem", "certificate"]
LAYERS += ["rewrite", "export", "solvers", "model", "fit", "api", "public", "cli", "__main__"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_component_tables_are_current():
    assert (ROOT / "docs" / "components.md").read_text(encoding="utf-8") == markdown()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks(page, "python")), names := {})
    assert names["model"].result.status == "optimal"


@pytest.mark.parametrize("text", [b for p in PAGES for b in blocks(p, "yaml") if "loss:" in b])
def test_example_specs_solve(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cl.solve(cl.Spec.from_yaml(text)).result.status == "optimal"


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [
        name for name in cl.__all__ if f"cl.{name}" not in manual or not hasattr(cl, name)
    ] == []


def test_imports_run_one_way():
    def rank(name):
        return LAYERS.index(name) if name in LAYERS else -1

    package, upward = ROOT / "convexlearn", []
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("convexlearn."):
                imported = node.module.split(".")[1]
                if rank(imported) > rank(layer) and layer != "__init__":
                    upward.append((path.name, node.module))
    assert upward == []
