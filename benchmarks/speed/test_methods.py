"""What synthesis costs."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.speed.harness import create_timer, time_interleaved
from benchmarks.speed.mmdet_worker import build_model_and_optimizer, create_batch
from benchmarks.speed.workloads import create_workload
from benchmarks.stepping import wait_for_device
from ffs_baselines.vos.synthesizer import GaussianSynthesizer
from ffs_mmdet.models.regularization import Inliers
from ffs_mmdet.tools.process import keep_freed_memory

FOREGROUND_ROIS = 64  # per image: half of the sampler's maximum


def test_vos_synthesis(benchmark: Any, record: Callable[..., None]) -> None:
    """One step at the paper's size: queue a batch's features, refit, and draw 20 outliers."""
    features, labels = torch.randn(20_000, 1024).relu(), torch.arange(20_000) % 20
    batch, generator = (features[:200], labels[:200]), torch.Generator()

    def create_step_timer(sampler: str) -> Callable[[], float]:
        vos = GaussianSynthesizer(feature_dim=1024, num_classes=20, sampler=sampler)
        keep_freed_memory()
        vos.observe(features, labels)
        return create_timer(lambda: (vos.observe(*batch), vos.synthesize(*batch, generator)))

    seconds = time_interleaved(
        benchmark, {name: create_step_timer(name) for name in ("exact", "literal")}, 5
    )
    record(
        "VOS synthesis", seconds["exact"], seconds["literal"], 100, unit="s", peer_name="literal"
    )


def _create_synchronized_timer(work: Callable[[], object]) -> Callable[[], float]:
    def run_and_synchronize() -> None:
        work()
        wait_for_device()

    return create_timer(run_and_synchronize)


def test_cost_of_ffs(benchmark: Any, record: Callable[..., None]) -> None:
    """Two steps differ by more than 3% by chance, so the overhead of FFS is timed separately."""
    job = {**create_workload("paper"), "ours": True, "train": True, "bf16": True}
    energy, energy_optimizer = build_model_and_optimizer(dict(job))
    job["model"]["roi_head"]["synthesizer"] = {"type": "FlowSynthesizer"}
    ffs, ffs_optimizer = build_model_and_optimizer(job)
    head, counts = ffs.roi_head, [FOREGROUND_ROIS] * len(job["images"])
    features = torch.randn(sum(counts), 1024).relu().to(head.bbox_head.fc_cls.weight)
    labels = features.new_zeros(len(features), dtype=torch.long)

    def run_ffs_overhead() -> None:
        inliers = Inliers(features, head.bbox_head.fc_cls(features), labels, counts)
        ffs_optimizer.update_params(ffs.parse_losses(head.regularise(inliers, head.start_iter))[0])

    time_energy_step = _create_synchronized_timer(
        lambda: energy.train_step(create_batch(job), energy_optimizer)
    )
    seconds = time_interleaved(
        benchmark,
        {"added": _create_synchronized_timer(run_ffs_overhead), "Energy": time_energy_step},
        7,
    )
    details = {"unit": "s", "peer_name": "Energy"}
    record("FFS's step, paper size", sum(seconds.values()), seconds["Energy"], 1 / 1.03, **details)
