import ast
import graphlib
import subprocess
import sys

import conjax
from tests.conftest import ROOT

LAYERS = [
    {"__main__", "cli"},
    {"experiments"},
    {"transfer"},
    {"data", "alignment"},
    {"reports", "storage", "readers"},
    {"config", "evaluation"},
    {"training"},
    {"losses", "diagnostics", "metrics", "nnx_map"},
    {"shared_process"},
    {"channel_scales", "maps", "models", "systems", "trials", "observations", "regression"},
    {"_batching"},
    {"states", "workers", "blas", "double_precision", "__init__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "conjax").rglob("*.py")
}


def list_imported_modules(path):
    """Those of conjax, wherever in the file the import stands."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


IMPORTS = {name: set(list_imported_modules(path)) for name, path in MODULES.items()}


def get_top_level_name(module):
    return [*module.split("."), "__init__"][1]


def test_imports_run_down_the_layers():
    for module, imported in IMPORTS.items():
        for other in imported:
            assert DEPTH[get_top_level_name(other)] >= DEPTH[get_top_level_name(module)], (
                f"{module} imports {other}"
            )


def test_neither_modules_nor_packages_import_in_a_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
    packages = graphlib.TopologicalSorter()
    for module, imported in IMPORTS.items():
        packages.add(
            get_top_level_name(module),
            *{get_top_level_name(other) for other in imported} - {get_top_level_name(module)},
        )
    packages.prepare()


def test_only_the_batching_package_uses_jax_internals():
    for module, path in MODULES.items():
        if get_top_level_name(module) != "_batching":
            assert not [
                name for name in ("jax.extend", "eval_jaxpr", "jax._src") if name in path.read_text()
            ], module


def test_importing_a_loss_imports_no_large_library():
    script = (
        "import sys, conjax; assert 'jax' not in sys.modules;"
        "conjax.conjugacy_loss, conjax.AffineMap, conjax.diagnose, conjax.align;"
        "print({'flax', 'diffrax', 'orbax', 'matplotlib', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).strip() == "set()"


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert len(conjax.__all__) > 40
    for name in conjax.__all__:
        assert callable(getattr(conjax, name)) and getattr(conjax, name).__doc__
        assert f"`{name}" in reference, name
