"""The rows of a speed benchmark, and the JSON file that keeps them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypedDict

from tabulate import tabulate

from benchmarks.hardware import describe_hardware
from ffs_mmdet.utils.files import write_json


class SpeedRow(TypedDict):
    """`ratio` is `peer` over `ours`, so above 1 we are better. A row may have further keys."""

    work: str
    ratio: float
    target: float
    ours: float
    peer: float
    unit: str
    peer_name: str


def find_missed_targets(rows: Iterable[SpeedRow]) -> list[str]:
    return [
        f"{row['work']}: ratio {row['ratio']:g} is below the target {row['target']:g}"
        for row in rows
        if not row["ratio"] >= row["target"]
    ]


def format_rows(rows: Iterable[SpeedRow]) -> str:
    table = [
        [
            row["work"],
            f"{row['ours']:.3g} {row['unit']}",
            f"{row['peer']:.3g} {row['unit']}, {row['peer_name']}",
            f"{row['ratio']:.3g}",
            f"{row['target']:.3g}, {'MISSED' if find_missed_targets([row]) else 'met'}",
        ]
        for row in rows
    ]
    return tabulate(table, ["Work", "Ours", "Peer", "Ratio", "Target"], "github")


def read_rows(path: Path) -> list[SpeedRow]:
    return json.loads(path.read_bytes())["rows"]


def merge_rows(path: Path, rows: Sequence[SpeedRow]) -> None:
    """Replace these rows in the file and keep its others. Each row names its hardware."""
    machine = describe_hardware()
    stored = json.loads(path.read_bytes()) if path.exists() else {"hardware": {}, "rows": []}
    merged = {row["work"]: row for row in stored["rows"]}
    merged |= {row["work"]: {**row, "hardware": machine["fingerprint"]} for row in rows}
    machines = {**stored["hardware"], machine["fingerprint"]: machine}
    used_machines = {row["hardware"]: machines[row["hardware"]] for row in merged.values()}
    write_json(path, {"hardware": used_machines, "rows": list(merged.values())})
