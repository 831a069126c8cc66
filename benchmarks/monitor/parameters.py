"""Parameter counts, from configs alone."""

import ffs_baselines.plugin  # noqa: F401

# isort: split
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.registry import init_default_scope
from mmengine.utils import import_modules_from_strings

from benchmarks.profile import ConfigValues
from benchmarks.runs.configs import load_builtin_config
from benchmarks.runs.variants import NAMED_VARIANTS


def count_trainable_parameters(config: ConfigValues) -> int:
    import_modules_from_strings(**config["custom_imports"])
    init_default_scope("mmdet")
    model = MODELS.build(ConfigDict(config["model"]))
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def count_full_size_parameters() -> dict[str, int]:
    methods = ("dino", "dino", "dbea_dino")
    plain, narrow, dbea = (load_builtin_config(method, "r50_kitti") for method in methods)
    NAMED_VARIANTS["narrow"](narrow)
    configs = {"DINO": plain, "DINO at DBEA's width": narrow, "DBEA-DINO": dbea}
    return {name: count_trainable_parameters(config.to_dict()) for name, config in configs.items()}
