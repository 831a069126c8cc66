"""One planned training, in this process or under torchrun."""

import argparse
import os
import sys
from pathlib import Path

import ffs_mmdet.plugin  # noqa: F401

# isort: split
from mmengine.utils import import_modules_from_strings

import benchmarks.runs.subsampling  # noqa: F401  (registers DatasetSlice)
from benchmarks.runs.sharing import RecordFeaturesHook, ReplayPrefixHook
from ffs_mmdet.engine.resume_state import list_checkpoints
from ffs_mmdet.engine.runner import build_runner
from ffs_mmdet.storage.literal_config import parse_config
from ffs_mmdet.tools.process import exit_on_input_error, exit_without_teardown, keep_freed_memory
from ffs_mmdet.utils.errors import DivergedError


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="its directory is the work dir")
    parser.add_argument("failure", type=Path, help="written if the training diverges")
    parser.add_argument("--record-features", action="store_true", help="train a shared prefix")
    parser.add_argument("--prefix", type=Path, help="the work dir of the shared prefix to continue")
    parser.add_argument("--launcher", default="none")
    args = parser.parse_args(arguments)
    config = parse_config(args.config.read_text(encoding="utf-8"), args.config)
    import_modules_from_strings(**config["custom_imports"])
    work_dir = args.config.parent
    # Names the log. MMEngine would give two runs that start in the same second the same logger.
    config.update(work_dir=str(work_dir), launcher=args.launcher, experiment_name=work_dir.name)
    keep_freed_memory(config.get("speedups"))
    runner = build_runner(config)
    if args.record_features:
        runner.register_hook(RecordFeaturesHook(config["default_hooks"]["checkpoint"]["interval"]))
    if args.prefix:
        runner.register_hook(ReplayPrefixHook(args.prefix))
    try:
        runner.train()
    except DivergedError as error:
        args.failure.write_text(str(error), encoding="utf-8")
    if os.environ.get("RANK", "0") == "0":
        # Only a shared prefix's last checkpoint is ever read again.
        for checkpoint in list_checkpoints(work_dir)[: -1 if args.record_features else None]:
            checkpoint.unlink()


if __name__ == "__main__":
    with exit_without_teardown(), exit_on_input_error():
        main(sys.argv[1:])
