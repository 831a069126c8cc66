from dataclasses import replace

import numpy as np
import pytest

from ffs_mmdet.datasets import splits
from ffs_mmdet.inference import batching, dataset_prediction, training_sample
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.structures.datasets import EvaluationSets


@pytest.fixture(scope="module")
def datasets(stored_model):
    """Each set ends in a batch of one image."""
    classes = read_model(stored_model).classes
    return splits.read_evaluation_sets("@scenes:val", ["@unknown-shapes"], classes).map(
        lambda dataset: replace(dataset, images=dataset.images[: batching.IMAGE_BATCH_SIZE + 1])
    )


def test_inlier_logits_do_not_depend_on_the_following_sets(stored_model, datasets, tmp_path):
    predictor = Predictor(read_model(stored_model))
    expected = predict_datasets(predictor, EvaluationSets(datasets.inliers), tmp_path / "a").inliers
    actual = predict_datasets(predictor, datasets, tmp_path / "b").inliers
    np.testing.assert_array_equal(
        actual.read_boxes().columns["logits"], expected.read_boxes().columns["logits"]
    )


def test_images_are_decoded_once_within_the_memory_limit(
    stored_model, datasets, tmp_path, monkeypatch
):
    monkeypatch.setattr(training_sample, "MAX_OBJECTS_PER_CLASS", 10)
    predictor = Predictor(read_model(stored_model), ["verifier"], refit=True)
    predictor.load()
    decoded_paths, read_rgb = [], batching.read_rgb
    monkeypatch.setattr(
        batching, "read_rgb", lambda path, size: decoded_paths.append(path) or read_rgb(path, size)
    )
    retained = predict_datasets(predictor, datasets, tmp_path / "a").inliers.read_boxes()
    assert decoded_paths == [image.path for dataset in datasets for image in dataset.images]
    monkeypatch.setattr(dataset_prediction, "_MAX_RETAINED_BYTES", 0)
    decoded_again = predict_datasets(predictor, datasets, tmp_path / "b").inliers.read_boxes()
    assert np.isfinite(retained.columns["score_verifier"]).any()
    np.testing.assert_array_equal(
        decoded_again.columns["score_verifier"], retained.columns["score_verifier"]
    )
