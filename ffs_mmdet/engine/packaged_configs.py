"""The configs that are installed with the package."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from mmengine.config import Config

from ffs_mmdet.models.synthesizer import SYNTHESIZERS
from ffs_mmdet.utils.errors import InputError

CONFIG_PREFIX = "ffs_mmdet::"


def _get_config_directory() -> Path:
    return Path(str(distribution("ffs_mmdet").locate_file("ffs_mmdet/.mim/configs")))


@cache
def register_config_prefix() -> None:
    """Let `_base_` name a packaged config as `ffs_mmdet::METHOD/FILE.py`.

    MMEngine's own table of packages would also give the inherited modules the registry scope
    `ffs_mmdet`, whereas this package's modules are registered in `mmdet`.
    """
    resolve_other_path = Config._get_cfg_path

    def resolve_base_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if not cfg_path.startswith(CONFIG_PREFIX):
            return resolve_other_path(cfg_path, filename)
        path = _get_config_directory() / cfg_path.removeprefix(CONFIG_PREFIX)
        if not path.is_file():
            raise InputError(
                f"{filename}: _base_ {cfg_path!r} is not a file in {_get_config_directory()}"
            )
        return str(path), None

    Config._get_cfg_path = staticmethod(resolve_base_path)


def load_packaged_config(name: str) -> Config:
    """Load the packaged config whose file name, without `.py`, is `name`."""
    return Config.fromfile(next(_get_config_directory().rglob(f"{name}.py")))


def list_packaged_methods(setup: str) -> list[str]:
    return sorted(file.parent.name for file in _get_config_directory().glob(f"*/*_{setup}.py"))


def normalize_method_name(method: str) -> str:
    """Return the spelling of the packaged configs' names."""
    return method.lower().replace("+", "_plus").replace("-", "_")


def load_method_config(method: str, setup: str) -> Config:
    """Load a packaged method, or Energy's config with a synthesizer that a plugin registered."""
    name, packaged_methods = normalize_method_name(method), list_packaged_methods(setup)
    if name in packaged_methods:
        return load_packaged_config(f"{name}_{setup}")
    try:
        overrides = get_synthesizer_overrides(method)
    except InputError as error:
        choices = ", ".join([*packaged_methods, *SYNTHESIZERS])
        raise InputError(
            f"no method {method!r} for this detector; choose from {choices}"
        ) from error
    config = load_packaged_config(f"energy_{setup}")
    config.merge_from_dict(overrides)
    return config


def get_synthesizer_overrides(method: str) -> dict[str, object]:
    """Return the config values that add the registered synthesizer `method` to Energy's config."""
    synthesizer_class = SYNTHESIZERS[method]
    return {
        "custom_imports": {"imports": ["ffs_mmdet.plugin", synthesizer_class.__module__]},
        "model.roi_head.synthesizer": {"type": synthesizer_class.__name__},
    }
