"""Training and testing with MMDetection's usual flags.

mim first runs a script with `-h`, so nothing heavy is imported before the flags are parsed.
"""

import argparse
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ffs_mmdet.tools.process import exit_on_input_error, keep_freed_memory
from ffs_mmdet.utils.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config


def train() -> None:
    parser = _create_parser("Train a detector")
    parser.add_argument("--amp", action="store_true", help="mixed precision, where it helps")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate")
    parser.add_argument(
        "--resume", nargs="?", const="auto", help="a checkpoint; alone, the work dir's latest"
    )
    args = parser.parse_args()
    with exit_on_input_error():
        config = _load_config(args)
        if args.amp:
            config.speedups = enable_mixed_precision(config.get("speedups"))
        if args.auto_scale_lr:
            if "base_batch_size" not in config.get("auto_scale_lr", {}):
                raise InputError(
                    f"{args.config}: --auto-scale-lr requires auto_scale_lr.base_batch_size, "
                    "the total batch size that the learning rate was chosen for"
                )
            config.auto_scale_lr.enable = True
        if args.resume:
            config.resume = True
            config.load_from = None if args.resume == "auto" else args.resume

        from ffs_mmdet.api.config_training import train_from_config

        keep_freed_memory(config.get("speedups"))
        train_from_config(config)


def test() -> None:
    parser = _create_parser("Test a detector")
    parser.add_argument("checkpoint", nargs="?", help="a checkpoint, model directory or work dir")
    parser.add_argument("--out", help="a directory for the detections files")
    parser.add_argument("--show", action="store_true", help="show each image with its boxes")
    parser.add_argument("--show-dir", help="save each image with its boxes here")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show an image")
    args = parser.parse_args()
    with exit_on_input_error():
        config = _load_config(args)
        config.load_from = args.checkpoint
        if args.checkpoint:
            exclude_training_images_from_test(config, Path(args.checkpoint))
        if args.show or args.show_dir:
            config.default_hooks.visualization = dict(
                type="DetVisualizationHook",
                draw=True,
                show=args.show,
                wait_time=args.wait_time,
                test_out_dir=args.show_dir,
            )
        uses_outlier_metric = isinstance(config.test_evaluator, dict) and (
            config.test_evaluator["type"] == "OutlierMetric"
        )
        if uses_outlier_metric:
            default = Path(config.work_dir, "detections")
            config.test_evaluator.out_dir = args.out or config.test_evaluator.get(
                "out_dir", default
            )
        elif args.out:
            raise InputError("--out writes detections files, which needs the OutlierMetric")

        from ffs_mmdet.engine.runner import build_runner

        keep_freed_memory(config.get("speedups"))
        build_runner(config).test()


def exclude_training_images_from_test(config: Config, checkpoint: Path) -> None:
    """`DATA:@val` is recomputed from the data, so it can include images that were trained on."""
    from ffs_mmdet.storage.model_directory import locate_model

    dataset = (config.get("test_dataloader") or {}).get("dataset", {})
    if str(dataset.get("inliers")).endswith("@val"):
        # A checkpoint outside a model directory has no record of its training images.
        with suppress(InputError):
            directory = checkpoint.parent if checkpoint.is_file() else checkpoint
            dataset["unseen_by"] = str(locate_model(directory))


def enable_mixed_precision(switches: Mapping[str, bool] | bool | None) -> dict[str, bool]:
    """A config's `speedups` with `mixed_precision` on and every other switch unchanged."""
    if not isinstance(switches, Mapping):
        switches = {"default": False} if switches is False else {}
    return {**switches, "mixed_precision": True}


def _create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("config", help="an MMDetection config")
    parser.add_argument("--work-dir", help="the directory for logs, checkpoints and the model")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE"
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
    return parser


def _load_config(args: argparse.Namespace) -> Config:
    with warnings.catch_warnings():
        # MMEngine and MMDetection use many functions that torch has deprecated.
        warnings.simplefilter("ignore")
        from mmengine.config import Config, DictAction

        import ffs_mmdet.plugin  # noqa: F401

    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise InputError(f"--cfg-options takes KEY=VALUE, not {malformed[0]!r}")
    config = Config.fromfile(args.config)
    parsed = argparse.Namespace(options={})
    DictAction([], "options")(None, parsed, args.cfg_options)
    config.merge_from_dict(parsed.options)
    config.launcher = args.launcher
    default = config.get("work_dir") or str(Path("work_dirs", Path(args.config).stem))
    config.work_dir = args.work_dir or default
    return config
