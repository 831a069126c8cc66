import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.profile import ROOT
from ffs_mmdet.inference.batching import IMAGE_BATCH_SIZE, batch_by_bytes
from ffs_mmdet.utils.threads import count_cpus_per_rank, map_in_threads

# No `__main__` guard, and fewer file descriptors than one validation batch has tensors.
SCRIPT = """
import resource, shutil, sys
print("started", flush=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
from pathlib import Path
from ffs_mmdet import api
from ffs_mmdet.engine.runner import build_runner
from ffs_mmdet.engine.packaged_configs import load_packaged_config

model = Path(shutil.copytree(sys.argv[1], "model"))
expected = api.calibrate(model, "@scenes:val")
with (model / "config.py").open("a") as file:
    file.write("cuda_branches = True")
assert abs(api.calibrate(model, "@scenes:val").threshold - expected.threshold) < 1e-3
assert api.evaluate(model, "@scenes:val")["ap50"] > 50

config = load_packaged_config("energy_tiny_demo")
config.update(cuda_branches=True, work_dir="run", log_level="ERROR")
config.train_cfg.max_iters = 2
runner = build_runner(config)
runner.train()
assert runner.train_dataloader.num_workers and runner.val_dataloader.num_workers
"""


def test_parallel_loading_needs_no_main_guard_and_few_file_descriptors(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", ROOT / "tests/fixtures/v1/model"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert output.count("started") == 1


@pytest.mark.parametrize("thread_count", [0, 3])
@pytest.mark.parametrize("item_count", [0, 1, 4, 50])
def test_threaded_results_are_in_input_order(item_count, thread_count):
    actual = map_in_threads(str, range(item_count), thread_count)
    assert list(actual) == list(map(str, range(item_count)))


def test_threads_prefetch_a_bounded_number_of_items():
    loaded = []
    results = map_in_threads(loaded.append, range(100), 2)
    next(results)
    results.close()
    assert len(loaded) <= 1 + 8  # the consumed item, and four per thread


@pytest.mark.parametrize(
    ("byte_count", "expected_sizes"), [(1, [IMAGE_BATCH_SIZE, 1]), (40_000_000, [3] * 11)]
)
def test_batches_are_limited_by_count_and_bytes(byte_count, expected_sizes):
    pixels, items = np.broadcast_to(np.uint8(0), byte_count), range(IMAGE_BATCH_SIZE + 1)
    batches = list(batch_by_bytes(items, lambda _: pixels))
    assert list(map(len, batches)) == expected_sizes
    assert [item for batch in batches for item in batch] == list(items)


@pytest.mark.parametrize(
    ("affinity_count", "environment", "expected"),
    [
        (6, {}, 6),
        (8, {"LOCAL_WORLD_SIZE": 4}, 2),
        (2, {"LOCAL_WORLD_SIZE": 4}, 1),
        (64, {"SLURM_CPUS_PER_TASK": 3, "SLURM_NTASKS": 4, "SLURM_CPUS_ON_NODE": 12}, 3),
        (64, {"SLURM_CPUS_PER_TASK": 12, "LOCAL_WORLD_SIZE": 4}, 3),
        (64, {"SLURM_CPUS_ON_NODE": 8, "SLURM_NTASKS": 8, "SLURM_NNODES": 2}, 2),
        (2, {"SLURM_CPUS_PER_TASK": 8}, 2),
    ],
)
def test_cpu_count_follows_the_allocation(affinity_count, environment, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity_count), raising=False)
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in environment.items()})
    assert count_cpus_per_rank() == expected
