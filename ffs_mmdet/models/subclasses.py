"""Subclasses that combine a configured module class with mixins, selected through its config."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.registry import MODELS
from torch import nn

type ModuleClass = type[nn.Module]

_subclasses: dict[tuple[ModuleClass, ...], ModuleClass] = {}


def get_module_class(config: Mapping[str, Any] | None) -> Any:
    """Return the class that `config` builds, or None if its `type` is not a known module class."""
    if not isinstance(config, Mapping):
        return None
    module_class = config.get("type")
    if isinstance(module_class, str):
        with MODELS.switch_scope_and_registry(config.get("_scope_")) as registry:
            module_class = registry.get(module_class)
    is_module = isinstance(module_class, type) and issubclass(module_class, nn.Module)
    return module_class if is_module else None


def inherits_methods(module_class: Any, base: type, *method_names: str) -> bool:
    """Whether `module_class` is a subclass of `base` that overrides none of `method_names`."""
    return (
        module_class is not None
        and issubclass(module_class, base)
        and all(getattr(module_class, name) is getattr(base, name) for name in method_names)
    )


def register_subclass(base: ModuleClass, *mixins: ModuleClass) -> ModuleClass:
    """Register and return `class _(*mixins, base)`. The first mixin's methods run outermost.

    `base` stays a direct base, which is what the `layer` of an MMEngine `init_cfg` matches.
    """
    bases = (*mixins, base)
    if bases not in _subclasses:
        name = "_".join(parent.__name__ for parent in bases)
        _subclasses[bases] = type(name, bases, {"__module__": __name__})
        MODELS.register_module(module=_subclasses[bases], force=True)
    return _subclasses[bases]


def add_mixins(config: Any, mixins: Sequence[ModuleClass], **arguments: object) -> Any:
    """Return a copy of a module's `config` that builds its class with `mixins` and `arguments`."""
    base = get_module_class(config)
    if base is None or not mixins:
        return config
    subclass_config = config.copy()
    subclass_config.update(arguments, type=f"mmdet.{register_subclass(base, *mixins).__name__}")
    return subclass_config
