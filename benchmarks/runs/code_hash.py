"""Hashes of the code that a stage executes, from grimp's import graph.

Registries import all their entries, so a stage would depend on every method and score. Those
imports are ignored, and a stage names the entries that it uses as roots.
"""

import ast
import hashlib
import itertools
import sys
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from modulefinder import ModuleFinder
from pathlib import Path

import grimp

from benchmarks.profile import ROOT
from ffs_mmdet.utils.errors import InputError

PROJECT_PACKAGES = ("ffs_mmdet", "ffs_baselines", "benchmarks")
# Pairs of an importer and a pattern of the modules that it imports.
_REGISTRY_IMPORTS = (
    ("ffs_mmdet.plugin", "ffs_mmdet.models.ffs.*"),
    ("ffs_mmdet.plugin", "ffs_mmdet.engine.metric"),
    ("ffs_baselines.plugin", "ffs_baselines.*"),
    ("ffs_mmdet.scores", "ffs_mmdet.scores.*"),
)
# Training writes a model directory without calibrations, and so executes no metric.
_CALIBRATION_IMPORTS = (("ffs_mmdet.storage.model_directory", "ffs_mmdet.evaluation.*"),)
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}

_get_distributions_by_package = cache(metadata.packages_distributions)


def find_source_files(roots: Iterable[str], *, training: bool = False) -> dict[str, Path]:
    """Return, by module name, the files of `roots` and of all that they import, also indirectly.

    Imports are followed through the project and users' code, but not into installed libraries.
    """
    ignored = (*_REGISTRY_IMPORTS, *(_CALIBRATION_IMPORTS if training else ()))
    pending, specs = set(roots), {}
    while pending:
        module = pending.pop()
        if (spec := _find_module_spec(module)) is None:
            raise InputError(f"custom_imports names {module}, which cannot be found from {ROOT}")
        specs[module] = spec
        patterns = [pattern for importer, pattern in ignored if importer == module]
        pending |= {
            name
            for name in _list_dependencies(module) - specs.keys()
            if not any(fnmatchcase(name, pattern) for pattern in patterns)
        }
    # A namespace package has no file.
    return {module: Path(spec.origin) for module, spec in specs.items() if spec.origin}


def hash_source_files(files: dict[str, Path]) -> str:
    """Hash the result of `find_source_files`. Comments, docstrings and formatting do not count."""
    user_modules = [module for module in files if not is_project_module(module)]
    parts = [*sorted(map(normalize_source, files.values())), *_list_library_versions(user_modules)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def is_project_module(module: str) -> bool:
    return _get_package(module) in PROJECT_PACKAGES


class _DocstringRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def normalize_source(file: Path) -> str:
    if file.suffix != ".py":
        return hashlib.sha256(file.read_bytes()).hexdigest()
    return ast.unparse(_DocstringRemover().visit(ast.parse(file.read_bytes(), file)))


def _get_package(module: str) -> str:
    return module.partition(".")[0]


@cache
def _find_module_spec(module: str) -> ModuleSpec | None:
    """Locate a module without importing its parent packages."""
    parent, _, name = module.rpartition(".")
    if not parent:
        return find_spec(module)
    parent_spec = _find_module_spec(parent)
    directories = parent_spec.submodule_search_locations if parent_spec else None
    # A namespace package's lazy search path would look up its parent in `sys.modules`.
    spec = PathFinder.find_spec(name, list(directories or ()))
    if spec and not spec.origin:
        spec.submodule_search_locations = [str(Path(path, name)) for path in directories or ()]
    return spec


@cache
def _build_graph(package: str) -> grimp.ImportGraph:
    packages = dict.fromkeys([*PROJECT_PACKAGES, package])
    return grimp.build_graph(*packages, include_external_packages=True, cache_dir=None)


@cache
def _list_imports(module: str) -> set[str]:
    """Return the direct imports. Modules of other packages may be reduced to the package's name."""
    package, spec = _get_package(module), _find_module_spec(module)
    if (package_spec := _find_module_spec(package)) and package_spec.submodule_search_locations:
        graph = _build_graph(PROJECT_PACKAGES[0] if is_project_module(module) else package)
        if module in graph.modules:
            return graph.find_modules_directly_imported_by(module)
    # grimp reads packages only. With an empty search path, each import is reported as missing.
    finder = ModuleFinder(path=[])
    if spec and spec.origin and spec.origin.endswith(".py"):
        finder.load_file(spec.origin)
    return set(finder.badmodules)


@cache
def _list_dependencies(module: str) -> set[str]:
    """Return the parent package, and the imports that are project or user code."""
    dependencies = set(filter(None, [module.rpartition(".")[0]]))
    for name in _list_imports(module):
        package = _get_package(name)
        if package == _get_package(module) or is_project_module(name):
            dependencies.add(name)
        elif not is_project_module(module) and _is_user_code(package):
            dependencies |= _list_package_modules(package)
        if "." not in module and is_project_module(name) and not is_project_module(module):
            # `ModuleFinder` reports `from package import module` as `package`.
            dependencies |= _build_graph(PROJECT_PACKAGES[0]).find_children(name)
    return set(filter(_find_module_spec, dependencies))


def _is_user_code(package: str) -> bool:
    if package in sys.stdlib_module_names or not (spec := _find_module_spec(package)):
        return False
    paths = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
    parts = itertools.chain.from_iterable(Path(path).parts for path in paths)
    return _LIBRARY_DIRECTORIES.isdisjoint(parts)


def _list_package_modules(package: str) -> set[str]:
    spec = _find_module_spec(package)
    is_package = spec and spec.submodule_search_locations
    return {package, *(_build_graph(package).find_descendants(package) if is_package else ())}


def _list_library_versions(user_modules: Collection[str]) -> list[str]:
    """Return the versions of the libraries that users' modules import, which uv.lock may lack."""
    imported = {_get_package(name) for module in user_modules for name in _list_imports(module)}
    return sorted(
        f"{distribution}=={metadata.version(distribution)}"
        for package in imported - {*PROJECT_PACKAGES, *map(_get_package, user_modules)}
        for distribution in _get_distributions_by_package().get(package, ())
    )
