"""Rules about who may import, and call, whom."""

import ast

import pytest

from tests.launch import ROOT, python

PACKAGES = {"lowrank_io": "io/lowrank_io", "psvm_mpi": "psvm_mpi", "mf_mpi": "mf_mpi"}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): ast.parse(
        path.read_text()
    )
    for package, folder in PACKAGES.items()
    for path in (ROOT / folder).rglob("*.py")
}
# A module's layer is named by its second part. Everything else is a trainer, layer 0.
COMMANDS = {"__main__", "cli", "commands"}
ESTIMATORS = {"__init__", "estimator", "estimators"}
SELECTION = {"selection"}


def imports(tree):
    """Yield (module, name) for every import, at any depth."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname or alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names:
                yield f"{node.module}.{alias.name}", alias.asname or alias.name


def forbidden(module, imported):
    (package, part, *_), (target, target_part, *_) = module.split("."), f"{imported}.".split(".")
    if target == "sklearn":
        return part not in ESTIMATORS
    if target == "mpi4py":
        return module != "lowrank_io.comm"
    if target not in PACKAGES:
        return False
    if target not in (package, "lowrank_io"):
        return True
    if target_part in SELECTION:
        return part not in SELECTION | COMMANDS | ESTIMATORS
    return any(target_part in layer and part not in layer for layer in (COMMANDS, ESTIMATORS))


def test_imports_go_one_way():
    wrong = [(m, i) for m, tree in MODULES.items() for i, _ in imports(tree) if forbidden(m, i)]
    assert wrong == []


@pytest.mark.parametrize(
    ("module", "imported"),
    [
        ("lowrank_io.comm", "psvm_mpi.model"),
        ("psvm_mpi.model", "mf_mpi.model"),
        ("psvm_mpi.commands", "psvm_mpi.estimators"),
        ("psvm_mpi.commands", "sklearn.base"),
        ("mf_mpi.model", "mf_mpi.selection"),
    ],
)
def test_the_rule_catches(module, imported):
    assert forbidden(module, imported)


def compiled_functions(tree):
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(d).startswith(("compiled", "intrinsic")) for d in node.decorator_list)
    ]


def test_compiled_functions_use_nothing_from_other_files():
    """numba's cache would keep the old callee, or the old constant, after a change."""
    for module, tree in MODULES.items():
        foreign = {name for source, name in imports(tree) if source.split(".")[0] in PACKAGES}
        for function in compiled_functions(tree):
            body = [node for statement in function.body for node in ast.walk(statement)]
            used = {node.id for node in body if isinstance(node, ast.Name)}
            assert not used & foreign, f"{module}.{function.name}"


@pytest.mark.parametrize("package", ["psvm_mpi", "mf_mpi"])
def test_help_loads_nothing_heavy(package):
    result = python("-X", "importtime", "-m", package, "train", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "argparse" in loaded
    assert not loaded & {"mpi4py", "numba", "numpy", "sklearn"}
