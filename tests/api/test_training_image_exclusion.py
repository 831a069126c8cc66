"""Near-duplicates of a model's training images never validate or calibrate it."""

import shutil
from dataclasses import replace

import pytest
from mmengine.config import Config
from PIL import Image, ImageOps

from ffs_mmdet.api.finalization import calibrate_and_evaluate
from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.engine.data_pipeline import EvaluationSet
from ffs_mmdet.inference.calibration import store_in_model
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.inference.unseen_images import (
    exclude_exact_training_images,
    exclude_training_images,
    select_calibration_images,
)
from ffs_mmdet.storage.model_directory import SIGNATURES_FILE, TRAINED_ON_FILE, read_model
from ffs_mmdet.structures.datasets import EvaluationSets
from ffs_mmdet.tools.commands import exclude_training_images_from_test
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest
from tests.photographs import generate_frame, generate_frames, write_yolo_dataset


@pytest.fixture
def model(stored_model, tmp_path):
    return read_model(shutil.copytree(stored_model, tmp_path / "model"))


def read_frames(model, directory, photograph_count, frame_count):
    write_yolo_dataset(
        directory, model.classes, train=generate_frames(photograph_count, frame_count)
    )
    return splits.read_inlier_set(directory, model.classes)


def list_indices(images):
    return sorted(int(image.path.stem) for image in images)


def test_signatures_work_without_the_training_data(model, tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(2)]
    for seed, path in enumerate(paths):
        ImageOps.mirror(generate_frame(seed, 9)).save(path)
    model.add_training_signatures(read_signatures(paths))
    for path in paths:
        path.unlink()
    predictor, dataset = Predictor(model), read_frames(model, tmp_path / "data", 4, 2)
    assert list_indices(exclude_training_images(predictor, dataset).images) == [4, 5, 6, 7]
    assert list_indices(select_calibration_images(predictor, dataset).images) == [4, 6]
    assert exclude_exact_training_images(predictor, dataset) == dataset


def test_a_version_1_model_never_validates_on_its_training_photographs(model, tmp_path):
    """Its split took single frames, so it trained on photographs that `@val` has now."""
    images = read_frames(model, tmp_path / "data", 10, 4).images
    val = splits.read_inlier_set(f"{tmp_path}/data:@val", model.classes)
    indices = list_indices(val.images)
    (model.path / TRAINED_ON_FILE).write_text(compute_digest(images[indices[0]].path))
    assert list_indices(exclude_training_images(Predictor(model), val).images) == indices[4:]
    settings = dict(inliers=f"{tmp_path}/data:@val", classes=model.classes, pipeline=[])
    config = Config(dict(test_dataloader=dict(dataset=settings)))
    exclude_training_images_from_test(config, model.path / "weights.pth")
    assert list_indices(EvaluationSet(**config.test_dataloader.dataset).images) == indices[4:]


def test_images_that_a_score_was_fitted_on_are_excluded(model, tmp_path):
    read_frames(model, tmp_path / "fit", 8, 2)
    dataset = read_frames(model, tmp_path / "data", 10, 3)
    # The second predictor reads the fitted state from the cache.
    for _ in range(2):
        predictor = Predictor(model, ["verifier"], fit_on=f"{tmp_path}/fit:train")
        assert list_indices(exclude_training_images(predictor, dataset).images) == [*range(24, 30)]
    assert len(predictor.score_states["verifier"].arrays["bank"]) == 8
    store_in_model(predictor)
    unseen = exclude_training_images(Predictor(model), dataset)
    assert list_indices(unseen.images) == [*range(24, 30)]


@pytest.mark.parametrize(("evaluate_whole_split", "expected_count"), [(False, 30), (True, 40)])
def test_only_a_whole_split_is_evaluated_with_near_duplicates(
    evaluate_whole_split, expected_count, model, tmp_path
):
    val = splits.read_inlier_set("@scenes:val", model.classes)
    copies = [tmp_path / f"{index}.jpg" for index in range(10)]
    for image, path in zip(val.images, copies, strict=False):
        Image.open(image.path).save(path)
    model.add_training_signatures(read_signatures(copies))
    datasets = EvaluationSets(replace(val, images=val.images[:40]))
    result = calibrate_and_evaluate(
        Predictor(model, ["energy"]), datasets, evaluate_whole_split=evaluate_whole_split
    )
    assert result["calibration"]["pictures"] == 30
    assert result["inliers"]["images"] == expected_count


def test_training_stores_a_thumbnail_of_each_image(ffs_work_dir):
    model = read_model(ffs_work_dir)
    images = splits.read_training_set(model.training_sources, model.classes).images
    assert model.read_training_signatures() == set(read_signatures(image.path for image in images))


def test_a_damaged_signature_file_is_named(model):
    (model.path / SIGNATURES_FILE).write_bytes(b"truncated")
    with pytest.raises(InputError, match=f"{SIGNATURES_FILE}: damaged"):
        model.read_training_signatures()
