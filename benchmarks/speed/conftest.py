"""Collects the rows of benchmarks/results/speed-KIND.json, where KIND is gpu, avx512 or avx2."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import pytest
import torch

from benchmarks.profile import ROOT
from benchmarks.speed.results import SpeedRow, find_missed_targets, format_rows, merge_rows


def pytest_addoption(parser: pytest.Parser) -> None:
    kind = "gpu" if torch.cuda.is_available() else torch.backends.cpu.get_cpu_capability()
    name = f"speed-{kind.lower()}.json"
    parser.addoption("--speed-results", type=Path, default=ROOT / "benchmarks/results" / name)
    parser.addoption("--allow-missed-targets", action="store_true")
    parser.addoption("--training-data", help="a dataset that replaces the generated scenes")


@pytest.fixture(scope="session")
def record(pytestconfig: pytest.Config) -> Iterator[Callable[..., None]]:
    """`record(work, ours, peer, target)`. A missed target fails the run once all rows are saved."""
    rows: list[SpeedRow] = []

    def add_row(work: str, ours: float, peer: float, target: float, **details: object) -> None:
        figures = {"ratio": peer / ours, "target": target, "ours": ours, "peer": peer}
        rounded = {name: float(f"{value:.4g}") for name, value in figures.items()}
        rows.append(cast(SpeedRow, {"work": work, **rounded, **details}))

    yield add_row
    merge_rows(pytestconfig.getoption("speed_results"), rows)
    print(f"\n{format_rows(rows)}")
    missed = find_missed_targets(rows)
    if missed and not pytestconfig.getoption("allow_missed_targets"):
        pytest.fail("\n".join(missed), pytrace=False)
