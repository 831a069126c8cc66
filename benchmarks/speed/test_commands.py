"""Commands that have a time limit, which is recorded as the peer's time."""

import subprocess
from collections.abc import Callable
from typing import Any

import pytest

from benchmarks.profile import ROOT
from benchmarks.speed.harness import create_timer, time_interleaved


@pytest.mark.parametrize(
    ("work", "command", "limit"),
    [("ffs --help", "ffs --help", 0.5), ("dvc repro with nothing to do", "dvc repro", 5.0)],
    ids=["help", "repro"],
)
def test_command(
    benchmark: Any, record: Callable[..., None], work: str, command: str, limit: float
) -> None:
    """The warm-up of `dvc repro` runs the demo's outdated stages."""
    run = create_timer(
        lambda: subprocess.run(command.split(), cwd=ROOT, check=True, capture_output=True)
    )
    seconds = time_interleaved(benchmark, {"ours": run}, 3)
    record(work, seconds["ours"], limit, 1.0, unit="s", peer_name="the limit")
