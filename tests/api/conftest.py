import shutil

import pytest

from ffs_mmdet import api


@pytest.fixture
def model(stored_model, tmp_path):
    return shutil.copytree(stored_model, tmp_path / "model")


@pytest.fixture(scope="session")
def detector(stored_model):
    return api.Detector(stored_model)
