"""The order of docs/architecture.md: each floor imports only from those below it, and no modules form a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import ROOT

INNER = ["basics", "formats", "tokenizing", "corpus", "plans", "serving", "training"]
FLOORS = [*(f"seqfeed.datamodules.{name}" for name in INNER), "seqfeed.datamodules", "seqfeed.models", "seqfeed.cli"]
PUBLIC_FACE = {"seqfeed.datamodules", "seqfeed.datamodules.toolkit"}
FILES = {
    ".".join(("seqfeed", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder in ("datamodules", "models", "cli")
    for path in (ROOT / folder).rglob("*.py")
}


def imports_of(module):
    """Those inside functions, or only for type checking, too."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (inner if (inner := f"{base}.{alias.name}") in FILES else base for alias in node.names)


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def floor_of(module):
    return next(number for number, floor in enumerate(FLOORS) if f"{module}.".startswith(f"{floor}."))


@pytest.mark.parametrize("floor", FLOORS)
def test_a_floor_imports_nothing_from_above(floor):
    modules = [module for module in FILES if FLOORS[floor_of(module)] == floor]
    upwards = [(m, each) for m in modules for each in IMPORTS[m] & FILES.keys() if floor_of(each) > floor_of(m)]
    assert modules and not upwards


def test_there_are_no_circles():
    assert len(list(TopologicalSorter({m: IMPORTS[m] & FILES.keys() for m in FILES}).static_order())) == len(FILES)


def test_models_and_commands_use_only_the_public_face():
    outside = [module for module in FILES if not module.startswith("seqfeed.datamodules")]
    assert {each for m in outside for each in IMPORTS[m] if each.startswith("seqfeed.datamodules")} == PUBLIC_FACE


def test_plans_are_pure_numbers():
    used = {each for module in FILES if FLOORS[floor_of(module)].endswith("plans") for each in IMPORTS[module]}
    assert {FLOORS[floor_of(each)] for each in used & FILES.keys()} == {FLOORS[0], "seqfeed.datamodules.plans"}
    assert not [each for each in used if each.startswith(("torch", "lightning"))]


def test_only_training_and_the_base_class_know_lightning():
    inner = [module for module in FILES if floor_of(module) < INNER.index("training")]
    assert not [module for module in inner if any(each.startswith("lightning") for each in IMPORTS[module])]


def test_configs_holds_only_yaml():
    assert {path.suffix for path in (ROOT / "configs").rglob("*.*") if "__pycache__" not in path.parts} == {".yaml"}
