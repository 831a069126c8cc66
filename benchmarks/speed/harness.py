"""Interleaved timing, so that noise on the machine affects all implementations equally."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.profile import ROOT
from ffs_mmdet.utils.errors import InputError

DETECTRON2 = "detectron2=0.6=cpu*"
# OpenMP's threads spin for up to 0.2 s after their work, on cores that the next timer needs.
# A GPU would cool down instead.
_SETTLING_SECONDS = 0.0 if torch.cuda.is_available() else 0.3


def ensure_detectron2_python() -> Path:
    """FFS_DETECTRON2 names an environment that has it; otherwise one is made in the checkout."""
    prefix = Path(os.environ.get("FFS_DETECTRON2") or ROOT / ".peers/detectron2")
    if not (prefix / "bin/python").exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise InputError("Detectron2 comes from conda-forge, which needs micromamba or conda")
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(
            [conda, "create", "-qy", "-p", prefix, *channel, "python=3.12", DETECTRON2], check=True
        )
    return prefix / "bin/python"


class Worker:
    """A process that runs its workload once per call, and returns the elapsed seconds."""

    def __init__(self, module: str, job: dict[str, Any]) -> None:
        python = ensure_detectron2_python() if module.startswith("detectron2") else sys.executable
        command = [python, "-W", "ignore", "-m", f"benchmarks.speed.{module}", json.dumps(job)]
        pipe = subprocess.PIPE
        self.process: Any = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True)
        self.peak_bytes = 0

    def __call__(self) -> float:
        print(file=self.process.stdin, flush=True)
        response = json.loads(self.process.stdout.readline())
        self.peak_bytes = response["peak_bytes"]
        return response["seconds"]

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()


def create_timer(work: Callable[[], object]) -> Callable[[], float]:
    def measure_seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return measure_seconds


def time_interleaved(
    benchmark: Any, timers: Mapping[str, Callable[[], float]], rounds: int, warm_up: int = 1
) -> dict[str, float]:
    """Return each timer's median seconds. pytest-benchmark records the first timer."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    first, *others = timers
    if torch.cuda.is_available():
        rounds, warm_up = 4 * rounds, 4 * warm_up

    def run_timers(*names: str) -> None:
        for name in names:
            time.sleep(_SETTLING_SECONDS)
            times[name].append(timers[name]())

    for _ in range(warm_up):
        run_timers(*timers)
    benchmark.pedantic(lambda: run_timers(first), setup=lambda: run_timers(*others), rounds=rounds)
    medians = {name: statistics.median(values[warm_up:]) for name, values in times.items()}
    benchmark.extra_info.update(medians)
    return medians
