"""Training from an MMDetection config, as `mim train` does it."""

from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook

import ffs_mmdet.plugin  # noqa: F401
from ffs_mmdet.api.finalization import calibrate_and_evaluate
from ffs_mmdet.datasets.partitioning import cache_splits
from ffs_mmdet.engine.metric import OutlierMetric, flatten_result
from ffs_mmdet.engine.runner import build_runner
from ffs_mmdet.evaluation.summary import format_result
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import NothingToScoreError


@cache_splits()
def train_from_config(config: Config) -> None:
    """Train, then calibrate on the validation set if the config's metric is `OutlierMetric`."""
    runner = build_runner(config)
    metrics = runner.val_evaluator.metrics if runner.val_loop else ()
    metric = next((metric for metric in metrics if isinstance(metric, OutlierMetric)), None)
    # Calibration evaluates the final model, so that pass is needed only for its side effects.
    saves_best = any(getattr(hook, "save_best", None) for hook in runner.hooks)
    runner.final_validation = (
        metric is None or len(metrics) > 1 or saves_best or bool(metric.out_dir)
    )
    if metric is not None:
        runner.register_hook(_CalibrateModel(metric))
    runner.train()


class _CalibrateModel(Hook):
    """Precedes `LoggerHook.after_run`, which closes the backends that receive the metrics."""

    priority = "HIGHEST"

    def __init__(self, metric: OutlierMetric) -> None:
        self.metric = metric

    def after_run(self, runner: Any) -> None:
        if runner.rank != 0:
            return
        metric, model = self.metric, read_model(runner.model_dir)
        if model.calibration:
            runner.logger.info(f"{model.path} is already trained and calibrated")
            return
        try:
            result = calibrate_and_evaluate(
                Predictor(model, [metric.score], device=runner.cfg.get("device")),
                metric.dataset_meta["sets"],
                metric.protocol,
                evaluate_whole_split=True,
            )
        except NothingToScoreError as error:
            runner.logger.warning(f"{model.path} is not calibrated: {error}")
            return
        runner.logger.info(f"\n{format_result(result)}")
        values = flatten_result(result).items()
        scalars = {f"{metric.prefix}/{name}": value for name, value in values}
        runner.visualizer.add_scalars(scalars, step=runner.iter)
