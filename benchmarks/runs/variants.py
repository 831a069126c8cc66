"""A run's variant, such as `k_50` or `far+scratch`, as overrides of its config."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from mmengine.config import Config

from benchmarks.profile import ConfigValues
from ffs_mmdet.storage.mmdetection_config import get_dataset_config
from ffs_mmdet.utils.errors import InputError

_HEAD = "model.roi_head"
_SAMPLER, _FLOW = f"{_HEAD}.synthesizer.sampler", f"{_HEAD}.synthesizer.flow"


class SweepParameter(NamedTuple):
    key: str
    parse: Callable[[str], object]
    # The constructor's default. It is not written to the config, so it shares a training.
    default: object = None


def _parse_projection(text: str) -> ConfigValues:
    s, tau = text.split("x")
    return {"type": "ProjectionSampler", "s": int(s), "tau": float(tau)}


def _parse_loss_type(name: str) -> str:
    return f"{name.title() if name == 'hinge' else name.upper()}OutlierLoss"


SWEEP_PARAMETERS = {
    "flow": SweepParameter(f"{_FLOW}.kind", str, "glow"),
    "blocks": SweepParameter(f"{_FLOW}.blocks", int, 2),
    "depth": SweepParameter(f"{_FLOW}.depth", int, 2),
    "width": SweepParameter(f"{_FLOW}.width", int, 2048),
    "k": SweepParameter(f"{_SAMPLER}.k", int, 200),
    "s": SweepParameter(f"{_SAMPLER}.s", int, 1),
    "projection": SweepParameter(_SAMPLER, _parse_projection),
    "loss": SweepParameter(f"{_HEAD}.outlier_loss.type", _parse_loss_type, "BCEOutlierLoss"),
    "alpha": SweepParameter(f"{_HEAD}.alpha", float, 0.1),
    "recipe": SweepParameter(f"{_HEAD}.recipe", str, "released"),
    "batch": SweepParameter("train_dataloader.total_batch_size", int),
    "start": SweepParameter(f"{_HEAD}.start_iter", int),
}
# The equivalents of alpha in the methods that have none.
WEIGHT_PARAMETERS = {
    "GAN": [SweepParameter("model.regulariser.weight", float, 0.05)],
    "STUD": [SweepParameter("model.regulariser.weight", float, 0.05)],
    "CSI": [
        SweepParameter(f"model.regulariser.{loss}_weight", float, 0.1)
        for loss in ("rotation", "contrast")
    ],
    "TandemHead": [SweepParameter("model.bbox_head.lambda_tq", float, 1.0)],
}
FAIR = "fair"


def get_value(config: Any, key: str, default: object = None) -> Any:
    """Return the value at a dotted `key`, or `default` if it is missing or None."""
    value = reduce(lambda node, name: (node or {}).get(name), key.split("."), config)
    return default if value is None else value


def iterate_nested_configs(config: object) -> Iterator[ConfigValues]:
    """Yield every dictionary in `config`, at any depth."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    for child in config if isinstance(config, list | tuple) else ():
        yield from iterate_nested_configs(child)


def count_frames_per_sample(config: Any) -> int:
    dataset = get_dataset_config(config, "train")
    return 1 + dataset.get("references", 3) if dataset["type"] == "ClipSet" else 1


def count_images_per_step(config: ConfigValues) -> int:
    return config["train_dataloader"]["total_batch_size"] * count_frames_per_sample(config)


def list_weight_parameters(config: Any) -> list[SweepParameter]:
    """Return the weights of the method's loss; none if it adds no loss."""
    kind = get_value(config, "model.regulariser.type") or get_value(config, "model.bbox_head.type")
    uses_alpha = get_value(config, f"{_HEAD}.synthesizer") or kind == "RealOutliers"
    return WEIGHT_PARAMETERS.get(kind, [SWEEP_PARAMETERS["alpha"]] if uses_alpha else [])


def apply_sweep_value(config: Config, variant: str) -> None:
    name, _, text = variant.partition("_")
    try:
        value = SWEEP_PARAMETERS[name].parse(text)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"params.yaml: the variant {variant!r} is not {FAIR}, {', '.join(NAMED_VARIANTS)}, "
            f"a group of held_out, or PARAMETER_VALUE with one of {', '.join(SWEEP_PARAMETERS)}"
        ) from error
    weights = list_weight_parameters(config) if name == "alpha" else []
    for parameter in weights or [SWEEP_PARAMETERS[name]]:
        if value != get_value(config, parameter.key, parameter.default):
            config.merge_from_dict({parameter.key: value})


def copy_schedule(config: Config, energy: Config) -> None:
    """Give a method Energy's schedule, optimizer, augmentation and images per step."""
    for key in ("train_cfg", "param_scheduler", "optim_wrapper"):
        config[key] = energy[key]
    config.model.roi_head.start_iter = energy.model.roi_head.start_iter
    config.model.roi_head.pop("images_per_draw", None)
    loader, energy_loader = config.train_dataloader, energy.train_dataloader
    loader.dataset.pipeline = energy_loader.dataset.pipeline
    loader.total_batch_size = energy_loader.total_batch_size // count_frames_per_sample(config)


def hold_out_classes(config: Config, held_out_classes: Sequence[str]) -> None:
    """Move the images with `held_out_classes` from the training set to the outlier set."""
    train, test = config.train_dataloader.dataset, config.test_dataloader.dataset
    source_path = train.sources[0].partition(":")[0]
    classes = tuple(name for name in train.classes if name not in held_out_classes)
    config.classes = train.classes = test.classes = classes
    config.model.get("roi_head", config.model).bbox_head.num_classes = len(config.classes)
    train.sources = [f"{source_path}:@train"]
    test.inliers, test.outliers = f"{source_path}:@val", [f"{source_path}:@held-out"]


def _add_real_outliers(config: Config) -> None:
    """Train on real outliers, from the tuning images of the first outlier set."""
    test = config.test_dataloader.dataset
    outlier_set = {"source": test.outliers[0], "classes": test.classes, "pipeline": test.pipeline}
    config.model.update(
        type="RegularisedFasterRCNN", regulariser={"type": "RealOutliers", **outlier_set}
    )
    config.model.regulariser_waits = True
    config.custom_imports = {"imports": ["ffs_baselines.plugin"]}


def _add_outlier_exposure(config: Config) -> None:
    """The control, with the outliers' gradients reaching the whole detector."""
    _add_real_outliers(config)
    config.model.regulariser.detached = False


def _remove_pretraining(config: Config) -> None:
    """Use no pretrained weights, and train the whole backbone at the full learning rate."""
    config.model.backbone.update(init_cfg=None, frozen_stages=-1, norm_eval=False)
    config.model.backbone.norm_cfg.requires_grad = True
    config.optim_wrapper.paramwise_cfg = None


def _halve_ffn_width(config: Config) -> None:
    """Halve DINO's feed-forward width, as DBEA does."""
    for transformer in (config.model.encoder, config.model.decoder):
        width = transformer.layer_cfg.ffn_cfg.feedforward_channels // 2
        transformer.layer_cfg.ffn_cfg = {
            **transformer.layer_cfg.ffn_cfg,
            "feedforward_channels": width,
        }


NAMED_VARIANTS = {
    "control": _add_real_outliers,
    "exposure": _add_outlier_exposure,
    "scratch": _remove_pretraining,
    "narrow": _halve_ffn_width,
}
