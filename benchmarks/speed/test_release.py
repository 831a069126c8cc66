"""Whole commands, from start to exit, beside the released version."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from benchmarks.speed.harness import time_interleaved
from benchmarks.speed.installations import RELEASE, Installation, install_version
from benchmarks.speed.scenes import write_dataset, write_video
from ffs_mmdet.scores.encoder_files import fetch_encoder

type Comparison = Callable[..., None]


@pytest.fixture(scope="module")
def working_tree(tmp_path_factory: pytest.TempPathFactory) -> Installation:
    fetch_encoder()
    return install_version(tmp_path_factory.mktemp("working_tree"), None)


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Installation:
    return install_version(tmp_path_factory.mktemp("release"), RELEASE)


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_dataset(tmp_path_factory.mktemp("data"), train=800, val=30, test=1000)


@pytest.fixture(scope="module")
def model(release: Installation, data: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A tiny detector, so that the time is the command's own. Both versions read it."""
    directory = tmp_path_factory.mktemp("model")
    options = ["--detector", "tiny", "--score", "energy", "--out", "model"]
    release.run_command("ffs", "train", data, *options, directory=directory)
    return directory / "model"


@pytest.fixture
def compare(
    benchmark: Any, record: Callable[..., None], working_tree: Installation, release: Installation
) -> Comparison:
    """Records the row `work`, of `time_command` on each installation."""

    def record_row(
        work: str, time_command: Callable[[Installation], float], target: float = 1, rounds: int = 1
    ) -> None:
        timers = {
            "working_tree": partial(time_command, working_tree),
            RELEASE: partial(time_command, release),
        }
        seconds = time_interleaved(benchmark, timers, rounds, warm_up=int(rounds > 1))
        record(work, seconds["working_tree"], seconds[RELEASE], target, unit="s", peer_name=RELEASE)

    return record_row


def create_ffs_timer(*arguments: str | Path) -> Callable[[Installation], float]:
    return lambda installation: installation.time_command("ffs", *arguments)


def test_predict_one_image(compare: Comparison, model: Path, data: Path) -> None:
    timer = create_ffs_timer("predict", model, data / "test/0000.jpg", "--out", "out")
    compare("ffs predict, one image", timer, 1.5, rounds=5)


def test_predict_many_images(compare: Comparison, model: Path, data: Path) -> None:
    timer = create_ffs_timer("predict", model, data / "test", "--out", "out")
    compare("ffs predict, 1,000 images", timer)


def test_predict_video(compare: Comparison, model: Path, tmp_path: Path) -> None:
    timer = create_ffs_timer("predict", model, write_video(tmp_path / "a.mp4", 500), "--out", "out")
    compare("ffs predict, 500 frames of video", timer)


def test_evaluate(compare: Comparison, model: Path, data: Path) -> None:
    sets = ["--inliers", f"{data}:test", "--outliers", "@unknown-shapes"]
    compare("ffs evaluate, 1,128 images", create_ffs_timer("evaluate", model, *sets))


def test_mim_train(compare: Comparison) -> None:
    def time_training(installation: Installation) -> float:
        config = installation.checkout / "configs/ffs/ffs_tiny_demo.py"
        return installation.time_command("mim", "train", "ffs_mmdet", config)

    compare("mim train, the demo", time_training)


def test_demo_pipeline(compare: Comparison) -> None:
    def time_pipeline(installation: Installation) -> float:
        return installation.time_command("dvc", "repro", "headline", inputs=installation.checkout)

    compare("dvc repro headline, the demo", time_pipeline)


def test_fit(compare: Comparison, working_tree: Installation, model: Path, data: Path) -> None:
    """The release has no `ffs fit`, and fits a verifier when it calibrates one."""

    def time_fit(installation: Installation) -> float:
        if installation is working_tree:
            return working_tree.time_command("ffs", "fit", data, "--out", "out")
        arguments = [".", f"{data}:val", "--score", "verifier"]
        return installation.time_command("ffs", "calibrate", *arguments, inputs=model)

    compare("the verifier's fit, 2,400 objects", time_fit, 2)


def test_train(compare: Comparison, tmp_path: Path) -> None:
    """Each version takes its defaults, so the detectors differ."""
    timer = create_ffs_timer("train", write_dataset(tmp_path, train=40, val=10), "--out", "out")
    compare("ffs train, 50 images", timer, 2)
