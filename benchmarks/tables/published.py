"""The paper's numbers, and the run of a profile that corresponds to each."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import yaml

from benchmarks.profile import Profile, Run


class PublishedRow(TypedDict):
    run: str
    fpr95: list[float]  # one value per outlier set
    auroc: list[float]
    map: NotRequired[float]
    protocol: NotRequired[str]


class PublishedTable(TypedDict):
    title: str
    rows: list[PublishedRow]
    note: NotRequired[str]


class PublishedHardware(TypedDict):
    device: str
    processes: int


class PublishedTiming(TypedDict):
    hardware: PublishedHardware
    hours: dict[str, float]  # by run name


@cache
def _read_sections() -> dict[str, object]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def read_published_table(target: str) -> PublishedTable:
    return cast(PublishedTable, _read_sections()[target])


def read_published_timing() -> PublishedTiming:
    return cast(PublishedTiming, _read_sections()["timing"])


def read_published_image_counts() -> dict[str, dict[str, int]]:
    return cast(dict[str, dict[str, int]], _read_sections()["image_counts"])


def read_published_anchors() -> dict[str, list[dict[str, str]]]:
    """Return the leaderboard's published rows as text, by the benchmark that they are of."""
    return cast(dict[str, list[dict[str, str]]], _read_sections()["anchors"])


def map_paper_run(profile: Profile, target: str, paper_run_name: str) -> Run:
    """Return the run with the setup that the profile substitutes for the paper's."""
    run = Run.parse(f"{target}/{paper_run_name}")
    return replace(run, setup=profile.stands_for.get(run.setup, run.setup))
