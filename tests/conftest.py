import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch

# Triton reads this on import. Its interpreter runs the GPU kernels on a CPU.
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))

import ffs_mmdet  # noqa: F401  (lets MMDetection import without compiled ops)
from tests import layouts


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Keep fitted scores of earlier runs, and the user's own, out of the tests."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def default_allocator():
    """Commands that run in a test process would otherwise retain all its freed memory."""
    with mock.patch("ffs_mmdet.tools.process.resolve_speedups", return_value=frozenset()):
        yield


@pytest.fixture(scope="session", autouse=True)
def tiny_encoder(tmp_path_factory):
    """Random weights in DINOv2's layout, so that the verifier needs no download."""
    directory = layouts.write_dinov2(tmp_path_factory.mktemp("encoder"))
    os.environ["FFS_ENCODER"] = str(directory)
    return directory


@pytest.fixture(scope="session")
def stored_model():
    """A calibrated model of the generated scenes, in format version 1."""
    return Path(__file__).parent / "fixtures/v1/model"


@pytest.fixture(scope="session")
def native_root(tmp_path_factory):
    """A data root with a tiny dataset in each publisher's layout. Do not write to it."""
    return layouts.write_all(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="session")
def ffs_work_dir(tmp_path_factory):
    """FFS, trained long enough to detect."""
    from tests.training import make_demo_config, train_model

    work_dir = tmp_path_factory.mktemp("ffs")
    train_model(make_demo_config("ffs", iterations=120, start=100), work_dir)
    return work_dir


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    """The directory into which docs/example is installed. Put it on a subprocess's PYTHONPATH."""
    directory = tmp_path_factory.mktemp("example")
    source = shutil.copytree(Path(__file__).parents[1] / "docs/example", directory / "source")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", directory / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return directory / "site"
