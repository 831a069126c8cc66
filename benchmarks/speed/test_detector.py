"""Training and inference against Detectron2 and stock MMDetection."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest
import torch

from benchmarks.speed.harness import Worker, time_interleaved
from benchmarks.speed.workloads import create_workload
from ffs_mmdet.acceleration.switches import OPT_IN_SPEEDUPS
from ffs_mmdet.utils.device import has_fast_bf16

# The Detectron2 of conda-forge that we install is built for CPUs.
ON_GPU = torch.cuda.is_available()
PEERS = ("MMDetection",) if ON_GPU else ("Detectron2", "MMDetection")
_WORKERS = {"Detectron2": "detectron2_worker", "MMDetection": "mmdet_worker"}
_GIBIBYTE = 2**30
_GPU_WARM_UP_ROUNDS = 8
# For a float32 step and its CUDA graph.
_GPU_BYTES_PER_TRAINING_IMAGE = 2.5 * _GIBIBYTE
_TRAINING_TARGETS = {"bf16": 3.5, "fp32": 2.0}
# The row's name, the size, the image count, whether it trains, the rounds, and the targets.
_MINI_CASE = ("training step, mini", "mini", 8, True, 15, {"bf16": 2.5})
_CPU_CASES = {
    "train-paper": ("training step, paper size", "paper", 2, True, 5, _TRAINING_TARGETS),
    "infer-paper": ("inference, paper size", "paper", 1, False, 9, {"bf16": 2.2, "fp32": 1.3}),
    "train-mini": _MINI_CASE,
}
_GPU_CASES = {
    "train-4": ("training step, 4 images", "paper", 4, True, 5, _TRAINING_TARGETS),
    "train-16": ("training step, 16 images", "paper", 16, True, 2, _TRAINING_TARGETS),
    "infer-1": ("inference, 1 image", "paper", 1, False, 9, {"bf16": 2.2, "fp32": 2.0}),
    "infer-8": ("inference, 8 images", "paper", 8, False, 4, {"bf16": 2.2, "fp32": 2.0}),
    "train-mini": _MINI_CASE,
}
_CASES = _GPU_CASES if ON_GPU else _CPU_CASES


def time_and_close(worker: Worker, rounds: int) -> float:
    """The workers do not fit into a GPU's memory together, and nothing else shares the GPU."""
    with closing(worker):
        times = [worker() for _ in range(_GPU_WARM_UP_ROUNDS + rounds)]
    return statistics.median(times[_GPU_WARM_UP_ROUNDS:])


@pytest.mark.parametrize("case", _CASES)
def test_detector(benchmark: Any, record: Callable[..., None], tmp_path: Path, case: str) -> None:
    work, size, image_count, train, rounds, targets = _CASES[case]
    fast_bf16 = has_fast_bf16("cuda" if ON_GPU else "cpu")
    targets = {name: value for name, value in targets.items() if fast_bf16 or name == "fp32"}
    if not targets:
        pytest.skip("this device has no fast bfloat16")
    is_large = ON_GPU and train and size == "paper"
    if is_large and torch.cuda.mem_get_info()[0] < image_count * _GPU_BYTES_PER_TRAINING_IMAGE:
        pytest.skip("this GPU has too little memory")
    torch.save(create_workload(size, image_count), tmp_path / "workload.pth")
    job = {"workload": str(tmp_path / "workload.pth"), "train": train, "bf16": False}
    jobs = {
        name: ("mmdet_worker", {**job, "ours": True, "bf16": name == "bf16"}) for name in targets
    }
    if ON_GPU:
        for name, (module, our_job) in list(jobs.items()):
            jobs[f"{name}, opt-in"] = (module, {**our_job, "opt_in": OPT_IN_SPEEDUPS})
    variants = list(jobs)
    jobs |= {name: (_WORKERS[name], {**job, "ours": False}) for name in PEERS}
    if fast_bf16:
        jobs["autocast"] = (_WORKERS[PEERS[0]], {**job, "ours": False, "bf16": True})
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(*arguments)))
            for name, arguments in jobs.items()
        }
        if ON_GPU:
            seconds = {name: time_and_close(worker, 4 * rounds) for name, worker in workers.items()}
        else:
            seconds = time_interleaved(benchmark, workers, rounds, warm_up=max(2, rounds // 3))
    peer = min(PEERS, key=seconds.__getitem__)
    peaks = {name: worker.peak_bytes / _GIBIBYTE for name, worker in workers.items()}
    for variant in variants:
        precision = variant.partition(",")[0]
        details: dict[str, Any] = {"unit": "s", "peer_name": peer}
        if precision == "bf16":
            autocast_ratio = seconds["autocast"] / seconds[variant]
            details[f"ratio_to_{PEERS[0].lower()}_with_autocast"] = round(autocast_ratio, 2)
        record(f"{work}, {variant}", seconds[variant], seconds[peer], targets[precision], **details)
        if train and size == "paper":
            memory_target = 1.0 if precision == "bf16" else 1 / 1.15
            name = f"peak memory, {work}, {variant}"
            record(name, peaks[variant], peaks[peer], memory_target, unit="GiB", peer_name=peer)
