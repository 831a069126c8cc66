"""The modules that define the registered classes of a config, and of scores."""

from collections.abc import Iterable

import ffs_baselines.plugin  # noqa: F401

# isort: split
import mmdet.registry
from mmengine.registry import Registry

from benchmarks.profile import ConfigValues
from benchmarks.runs.code_hash import is_project_module
from benchmarks.runs.variants import iterate_nested_configs
from ffs_mmdet.scores import SCORES


def list_config_modules(config: ConfigValues) -> list[str]:
    """Return `custom_imports`, and the project modules that define a `type` in `config`."""
    names = {str(node.get("type")).rpartition(".")[2] for node in iterate_nested_configs(config)}
    registries = [value for value in vars(mmdet.registry).values() if isinstance(value, Registry)]
    modules = {
        registry.module_dict[name].__module__
        for registry in registries
        for name in names & registry.module_dict.keys()
    }
    imports = config.get("custom_imports", {}).get("imports", [])
    custom_modules = [imports] if isinstance(imports, str) else imports
    return [*custom_modules, *filter(is_project_module, modules)]


def list_score_modules(score_names: Iterable[str]) -> list[str]:
    """Return the modules of the scores and of their base classes."""
    classes = (base for name in score_names for base in SCORES[name].__mro__)
    return [base.__module__ for base in classes if base.__module__ != "builtins"]
