"""Validation and testing through `predict_batch`, and their metrics across ranks."""

from typing import Any

import torch
from mmdet.registry import LOOPS
from mmengine.evaluator import BaseMetric, Evaluator
from mmengine.runner import TestLoop, ValLoop, autocast

from ffs_mmdet.engine.distributed import evaluate_across_ranks
from ffs_mmdet.engine.prediction import predict_batch


@LOOPS.register_module()
class PredictionValLoop(ValLoop):
    def run_iter(self, idx: int, data_batch: Any) -> None:
        _evaluate_batch(self, "val", idx, data_batch)


@LOOPS.register_module()
class PredictionTestLoop(TestLoop):
    def run_iter(self, idx: int, data_batch: Any) -> None:
        _evaluate_batch(self, "test", idx, data_batch)


class DistributedEvaluator(Evaluator):
    """An evaluator whose other ranks do not time out while rank 0 computes the metrics."""

    def evaluate(self, size: int) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for metric in self.metrics:
            is_stock = type(metric).evaluate is BaseMetric.evaluate
            values = evaluate_across_ranks(metric, size) if is_stock else metric.evaluate(size)
            if duplicates := results.keys() & values.keys():
                raise ValueError(f"two metrics report {min(duplicates)!r}; give each a prefix")
            results.update(values)
        return results


def replace_stock_loop(config: Any, stock_type: str, loop_class: type) -> Any:
    """Return a loop's `config` with `loop_class` in place of `stock_type`, the default type."""
    if isinstance(config, dict) and config.get("type", stock_type) == stock_type:
        return {**config, "type": loop_class.__name__}
    return config


@torch.no_grad()
def _evaluate_batch(loop: Any, mode: str, batch_index: int, batch: Any) -> None:
    runner = loop.runner
    runner.call_hook(f"before_{mode}_iter", batch_idx=batch_index, data_batch=batch)
    with autocast(enabled=loop.fp16):
        outputs = predict_batch(runner.detector, batch)
    loop.evaluator.process(data_samples=outputs, data_batch=batch)
    runner.call_hook(f"after_{mode}_iter", batch_idx=batch_index, data_batch=batch, outputs=outputs)
