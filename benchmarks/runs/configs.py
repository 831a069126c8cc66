"""From a run's name to its resolved config, and to the config of its shared prefix."""

import copy
from functools import cache
from pathlib import Path

from mmengine.config import Config

from benchmarks.profile import ROOT, ConfigValues, Profile, Run
from benchmarks.runs import variants
from benchmarks.runs.records import FROZEN_ENCODER_NAME, RunDescription
from benchmarks.runs.shortening import replace_sources, shorten_config
from benchmarks.runs.tuning_sets import resolve_tuning_source
from benchmarks.runs.variants import count_images_per_step, get_value, list_weight_parameters
from ffs_mmdet.models.recipes import resolve_recipe
from ffs_mmdet.storage.literal_config import to_builtin
from ffs_mmdet.storage.mmdetection_config import has_frozen_encoder
from ffs_mmdet.utils.errors import InputError

_HEAD_SETTINGS = (
    *("synthesizer", "outlier_loss", "recipe", "alpha"),
    *("fit_reaches_detector", "loss_reaches_synthesizer"),
)
# Their learning rate at an iteration does not depend on `max_iters`.
_OPEN_ENDED_SCHEDULERS = ("MultiStepLR",)


@cache
def _read_config(path: Path) -> ConfigValues:
    if not path.is_file():
        raise InputError(f"{path}: no such config, but params.yaml requires it")
    return to_builtin(Config.fromfile(path, import_custom_modules=False).to_dict())


def load_builtin_config(method: str, setup: str) -> Config:
    return Config(copy.deepcopy(_read_config(ROOT / "configs" / method / f"{method}_{setup}.py")))


def load_user_method(profile: Profile, method: str) -> ConfigValues:
    """Return the overrides that turn Energy's config of any setup into a user's method.

    Args:
        method: a key of `own_methods`, or the name of a registered synthesizer.
    """
    # This imports MMDetection, which the built-in methods' configs do not need.
    from ffs_mmdet.engine.packaged_configs import get_synthesizer_overrides, register_config_prefix

    source = profile.own_methods.get(method, method)
    if not source.endswith(".py"):
        try:
            return get_synthesizer_overrides(source)
        except InputError as error:
            raise InputError(
                f"params.yaml: the method {source!r} is neither a directory of configs/, nor a "
                f".py config in own_methods, nor a registered synthesizer ({error})"
            ) from error
    register_config_prefix()
    config = _read_config(ROOT / source)
    keys = ["custom_imports", "model.regulariser"]
    keys += [f"model.roi_head.{name}" for name in _HEAD_SETTINGS]
    if get_value(config, "model.regulariser"):
        keys += ["model.type", "model.regulariser_waits"]
    overrides = {key: value for key in keys if (value := get_value(config, key)) is not None}
    if not {"model.regulariser", "model.roi_head.synthesizer"} & set(overrides):
        raise InputError(f"{source}: sets neither model.roi_head.synthesizer nor model.regulariser")
    return overrides


def _load_with_options(profile: Profile, method: str, setup: str) -> Config:
    is_builtin = method not in profile.own_methods and (ROOT / "configs" / method).is_dir()
    config = load_builtin_config(method if is_builtin else "energy", setup)
    user_method = None if is_builtin else load_user_method(profile, method)
    scopes = ("all", setup, method, f"{method}.{setup}")
    for overrides in (user_method, *map(profile.options.get, scopes)):
        # Merging removes `_delete_` from its argument.
        config.merge_from_dict(copy.deepcopy(overrides or {}))
    if "bbox_head" in config.model:
        # Options for all methods may set RoI head values, but DINO has no RoI head.
        config.model.pop("roi_head", None)
    return config


def resolve_config(profile: Profile, run: Run, seed: int) -> ConfigValues:
    config = _load_with_options(profile, run.method, run.setup)
    if profile.rehearsal:
        replace_sources(config, profile.rehearsal)
    for variant in filter(None, run.variant.split("+")):
        if variant == variants.FAIR:
            variants.copy_schedule(config, _load_with_options(profile, "energy", run.setup))
        elif variant in variants.NAMED_VARIANTS:
            variants.NAMED_VARIANTS[variant](config)
        elif held_out_classes := profile.held_out.get(run.setup, {}).get(variant):
            variants.hold_out_classes(config, held_out_classes)
        else:
            variants.apply_sweep_value(config, variant)
    source = get_value(config, "model.regulariser.source")
    if source and (substitute := resolve_tuning_source(profile, source)) != source:
        config.model.regulariser.update(source=substitute, all_images=True)
    if profile.rehearsal:
        shorten_config(config, profile, profile.rehearsal)
    config.randomness.seed = seed
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    return to_builtin(config.to_dict())


def derive_prefix_config(config: ConfigValues) -> ConfigValues | None:
    """Return the plain detector's config up to `start_iter`; None if the method acts earlier."""
    model, max_iters = config["model"], config["train_cfg"]["max_iters"]
    head = model.get("roi_head")
    if not head or (model.get("regulariser") and not model.get("regulariser_waits")):
        return None
    start_iter = head["start_iter"]
    # Clipping scales the detector's gradients by a norm that includes the synthesizer's.
    clips_gradients = config["optim_wrapper"].get("clip_grad")
    fits_detector = resolve_recipe(head)["fit_reaches_detector"]
    if fits_detector or clips_gradients or not 0 < start_iter < max_iters:
        return None
    prefix = copy.deepcopy(config)
    prefix["model"].pop("regulariser_waits", None)
    if prefix["model"].pop("regulariser", None):
        prefix["model"]["type"] = "FasterRCNN"
    for key in (*_HEAD_SETTINGS, "images_per_draw"):
        prefix["model"]["roi_head"].pop(key, None)
    prefix["param_scheduler"] = [
        scheduler
        for scheduler in prefix["param_scheduler"]
        if scheduler.get("begin", 0) < start_iter
    ]
    for scheduler in prefix["param_scheduler"]:
        if scheduler["type"] not in _OPEN_ENDED_SCHEDULERS:
            scheduler.setdefault("end", max_iters)
    prefix["train_cfg"]["max_iters"] = start_iter
    prefix["custom_imports"] = {"imports": ["ffs_mmdet.plugin"]}
    return prefix


def describe_config(config: ConfigValues) -> RunDescription:
    backbone, head = config["model"]["backbone"], config["model"].get("roi_head", {})
    backbone_name = backbone.get("arch") or f"{backbone['type']}-{backbone.get('depth')}"
    if backbone.get("num_stages", 4) < 4:
        backbone_name = "tiny ResNet"
    if has_frozen_encoder(config["model"]):
        backbone_name = FROZEN_ENCODER_NAME
    schedule = f"{config['train_cfg']['max_iters']} x {count_images_per_step(config)}"
    if head.get("synthesizer") or config["model"].get("regulariser_waits"):
        schedule += f", from {head['start_iter']}"
    weights = [
        get_value(config, key, default) for key, _, default in list_weight_parameters(config)
    ]
    return {
        "recipe": head.get("recipe", "released") if head.get("synthesizer") else "none",
        "backbone": backbone_name.replace("regnetx_4.0gf", "RegNetX-4.0GF"),
        "schedule": schedule,
        "weight": f"{weights[0]:g}" if weights else "",
    }
