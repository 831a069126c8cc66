"""The accelerated detector, or MMDetection's with the stock RoI head and no speed-ups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

import ffs_mmdet.plugin  # noqa: F401
from benchmarks.speed.serving import serve_requests
from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.acceleration.optimizer import enable_fused_optimizer, initialize_momentum
from ffs_mmdet.engine.prediction import predict_batch
from ffs_mmdet.tools.process import keep_freed_memory


def build_model_and_optimizer(job: dict[str, Any]) -> tuple[Any, Any]:
    init_default_scope("mmdet")
    config = ConfigDict(job["model"])
    wrapper = {"type": "OptimWrapper", "optimizer": job["optimizer"]}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if job["ours"]:
        keep_freed_memory()
        speedups = dict.fromkeys(job.get("opt_in", ()), True)
        model: Any = build_detector(config, {**speedups, "mixed_precision": job["bf16"]}, device)
        model.captures_training = True
        wrapper = enable_fused_optimizer(wrapper)
    else:
        config.roi_head.type = "StandardRoIHead"
        del config.roi_head.start_iter
        model = MODELS.build(config).to(device)
    model.load_state_dict(job.pop("weights"), strict=False)
    optimizer = build_optim_wrapper(model, wrapper)
    if job["ours"] and job["train"]:
        initialize_momentum(optimizer.optimizer)
    return model.train(job["train"]), optimizer


def create_batch(job: dict[str, Any]) -> dict[str, Any]:
    samples = []
    for image, boxes, labels in zip(job["images"], job["boxes"], job["labels"], strict=True):
        shape = tuple(image.shape[1:])
        meta = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
        samples.append(DetDataSample(metainfo=meta))
        samples[-1].gt_instances = InstanceData(bboxes=boxes, labels=labels)
    return {"inputs": job["images"], "data_samples": samples}


def prepare_workload(job: dict[str, Any]) -> Callable[[], object]:
    model, optimizer = build_model_and_optimizer(job)
    device = next(model.parameters()).device.type
    # MMDetection's mixed precision, which `--amp` turns on.
    stock_amp = torch.autocast(device, torch.float16, enabled=job["bf16"] and not job["ours"])
    if job["train"]:
        return stock_amp(lambda: model.train_step(create_batch(job), optimizer))
    predict = partial(predict_batch, model) if job["ours"] else model.test_step
    return stock_amp(torch.no_grad()(lambda: predict(create_batch(job))))


if __name__ == "__main__":
    serve_requests(prepare_workload)
