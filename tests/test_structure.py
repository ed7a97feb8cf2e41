"""Rules about who may import, and call, whom."""

import ast
import graphlib
import re
from collections import Counter

import pytest

from tests.launch import ROOT, python

FOLDERS = {"lowrank_io": "io/lowrank_io", "psvm_mpi": "psvm_mpi", "mf_mpi": "mf_mpi"}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): ast.parse(
        path.read_text()
    )
    for package, folder in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}
# The manual lists each package's layers, lowest first. A layer imports only from those before it.
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
LAYERS = {
    package: re.findall(
        r"(?m)^\| `(\w+)/?` ", ARCHITECTURE.split(f"### `{folder}/`")[1].split("\n#")[0]
    )
    for package, folder in FOLDERS.items()
}
# Who alone may import a library.
GATEKEEPERS = {
    "mpi4py": r"lowrank_io\.runtime\.comm",
    "sklearn": r".*\.estimators?(\..*)?",
    "numba.core": r"lowrank_io\.runtime\.jit",
    "numba.extending": r"lowrank_io\.runtime\.(jit|simd)",
    "llvmlite": r"lowrank_io\.runtime\.simd",
}
MOST_MODULES = 13  # in a folder


def imports(tree):
    """Yield (dotted name, local name) for every import, at any depth."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname or alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names:
                yield f"{node.module}.{alias.name}", alias.asname or alias.name


def forbidden(module, imported):
    for library, allowed in GATEKEEPERS.items():
        if f"{imported}.".startswith(f"{library}."):
            return not re.fullmatch(allowed, module)
    (package, layer, *_), (target, target_layer, *_) = module.split("."), f"{imported}.".split(".")
    if target != package:
        return target in FOLDERS and target != "lowrank_io"
    if layer.startswith("__") or target_layer == "__version__":
        return False
    if target_layer == "estimators" and layer == "cli":
        return True
    return LAYERS[package].index(target_layer) > LAYERS[package].index(layer)


@pytest.mark.parametrize("package", FOLDERS)
def test_the_manual_lists_the_layers_that_there_are(package):
    found = {module.split(".")[1] for module in MODULES if module.startswith(f"{package}.")}
    assert sorted(LAYERS[package]) == sorted(found - {"__init__", "__main__"})


def test_imports_go_one_way():
    wrong = [(m, i) for m, tree in MODULES.items() for i, _ in imports(tree) if forbidden(m, i)]
    assert wrong == []


@pytest.mark.parametrize(
    ("module", "imported"),
    [
        ("lowrank_io.runtime.comm", "psvm_mpi.model"),
        ("lowrank_io.runtime.comm", "lowrank_io.table.frame"),
        ("psvm_mpi.model.model", "mf_mpi.model"),
        ("psvm_mpi.cli.using", "psvm_mpi.estimators"),
        ("psvm_mpi.cli.using", "sklearn.base"),
        ("psvm_mpi.kernel.loops", "numba.core.config"),
        ("mf_mpi.model.model", "mf_mpi.selection"),
    ],
)
def test_the_rule_catches(module, imported):
    assert forbidden(module, imported)


def test_there_is_no_import_circle():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {m: {module_of(name) for name, _ in imports(tree)} for m, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= MODULES.keys()


def test_no_folder_is_a_heap():
    sizes = Counter(m.rpartition(".")[0] for m in MODULES if not m.endswith("__"))
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def compiled_functions(tree):
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(d).startswith(("compiled", "intrinsic")) for d in node.decorator_list)
    ]


def test_compiled_functions_use_only_files_that_key_the_cache():
    """numba's cache would keep the old callee, or the old constant, after a change."""
    from lowrank_io.runtime.jit import SHARED_MODULES

    shared = tuple(f"lowrank_io.runtime.{name}" for name in SHARED_MODULES)
    for module, tree in MODULES.items():
        ours = [(source, name) for source, name in imports(tree) if source.split(".")[0] in FOLDERS]
        foreign = {name for source, name in ours if not source.startswith(shared)}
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
