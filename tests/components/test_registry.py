"""The tables of components, whose modules are imported on demand."""

import ast
import pickle
import subprocess
import sys

import pytest

import convexlearn as cl
from convexlearn.spec.spec import REGISTRIES
from tests.conftest import ROOT


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.kind)
def test_each_row_names_the_public_class_of_that_type(registry):
    for name, cls in registry.classes.items():
        assert cls.model_fields["type"].default == name
        assert registry.class_paths()[cls.__name__] == f"{cls.__module__}:{cls.__name__}"
        assert getattr(cl, cls.__name__) is cls
        assert dir(cl).count(cls.__name__) == 1


@pytest.mark.parametrize("package", ["losses", "penalties", "kernels", "expansions"])
def test_editors_see_every_class_in_the_table(package):
    source = (ROOT / "convexlearn" / package / "__init__.py").read_text(encoding="utf-8")
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    imported = {f"{node.module}:{alias.name}" for node in imports for alias in node.names}
    paths = {path for registry in REGISTRIES for path in registry.class_paths().values()}
    in_table = {path for path in paths if path.startswith(f"convexlearn.{package}.")}
    assert in_table and in_table <= imported


def test_a_subclass_of_a_built_in_component_is_taken_only_as_its_own_kind():
    class WideHuber(cl.Huber):
        pass

    assert type(cl.Spec(loss=WideHuber(3)).loss) is WideHuber
    with pytest.raises(cl.SpecError, match="Each regularizer is a name"):
        cl.Spec(loss="squared", regularizer=WideHuber(3))


ON_DEMAND = """
import pickle, sys
import convexlearn as cl

def is_loaded(module):
    return f"convexlearn.{module}" in sys.modules

assert "Huber" in dir(cl)
try:
    cl.Spec(loss="hubr")
except cl.SpecError as error:
    print(error)
assert not is_loaded("losses.huber")
assert cl.Huber(2).delta == 2 and is_loaded("losses.huber")

assert not is_loaded("losses.med") and not is_loaded("kernels.strings")
spec = pickle.load(sys.stdin.buffer)
assert spec == cl.Spec(loss={"type": "med", "c": 5}, kernel="spectrum")

from convexlearn import *
assert GroupL2().type == "group_l2"
"""


def test_a_module_is_imported_only_when_its_component_is_asked_for():
    pickled = pickle.dumps(cl.Spec(loss=cl.MED(5), kernel=cl.SpectrumKernel()))
    ended = subprocess.run([sys.executable, "-c", ON_DEMAND], input=pickled, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    assert b"Did you mean 'huber'" in ended.stdout
