import hashlib
import logging
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageOps

from ffs_mmdet.api.training_data import prepare_training_data
from ffs_mmdet.datasets import partitioning, splits
from ffs_mmdet.datasets.formats import yolo
from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.datasets.near_duplicates import group_near_duplicates, select_distinct_images
from ffs_mmdet.datasets.sources import Source, locate_source
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.errors import InputError
from tests.photographs import (
    SIZE,
    generate_frame,
    generate_frames,
    generate_photograph,
    write_yolo_dataset,
)

TRANSFORMS = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize((300, 70)),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "gray": ImageOps.grayscale,
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "cropped": lambda image: image.crop((5, 2, SIZE, SIZE - 3)),
}


def save_images(directory, images, suffix=".jpg"):
    paths = [directory / f"{stem}{suffix}" for stem in images]
    for path, image in zip(paths, images.values(), strict=True):
        image.save(path)
    return [ImageRecord(path) for path in paths]


def list_stems(dataset):
    return sorted(image.path.stem for image in dataset.images)


def draw_scene(background, seed, object_count):
    rng, scene = random.Random(seed), background.copy()
    for _ in range(object_count):
        x, y, side = rng.randint(8, 88), rng.randint(8, 88), rng.randint(14, 30)
        ImageDraw.Draw(scene).ellipse((x, y, x + side, y + side), rng.choice(["black", "white"]))
    return scene


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transformed_copy_joins_its_original(transform, tmp_path):
    originals = {seed: generate_photograph(seed) for seed in range(20)}
    copies = {seed: transform(image) for seed, image in originals.items()}
    images = save_images(tmp_path, originals, ".png") + save_images(tmp_path, copies)
    assert group_near_duplicates(images) == [*range(20), *range(20)]


def test_the_exif_orientation_is_applied(tmp_path):
    photograph, exif = generate_photograph(0), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photograph.rotate(90).save(tmp_path / "sideways.jpg", exif=exif)
    images = save_images(tmp_path, {"upright": photograph, "other": generate_photograph(1)})
    assert group_near_duplicates([*images, ImageRecord(tmp_path / "sideways.jpg")]) == [0, 1, 0]


def test_more_frames_than_candidates_form_one_group(tmp_path):
    images = save_images(tmp_path, generate_frames(3, 40))
    assert group_near_duplicates(images) == [index // 40 for index in range(120)]


def test_roboflow_names_are_evidence_and_sequential_names_are_not(tmp_path):
    stems = [f"IMG_0001_jpg.rf.{'a' * 32}", f"IMG_0001_jpg.rf.{'b' * 32}"]
    stems += [f"IMG_0002_jpg.rf.{'c' * 32}", "IMG_0001", "IMG_0002"]
    images = {stem: generate_photograph(seed) for seed, stem in enumerate(stems)}
    assert group_near_duplicates(save_images(tmp_path, images)) == [0, 0, 1, 2, 3]


def test_blank_and_corrupt_files_match_only_exact_copies(tmp_path):
    colors = ("red", "blue", "red")
    blanks = {index: Image.new("RGB", (8, 8), color) for index, color in enumerate(colors)}
    (tmp_path / "corrupt.jpg").write_bytes(b"not an image")
    images = [*save_images(tmp_path, blanks), ImageRecord(tmp_path / "corrupt.jpg")]
    assert group_near_duplicates(images) == [0, 1, 0, 2]
    assert group_near_duplicates([]) == []


@pytest.mark.parametrize(
    ("background", "object_count"),
    [(generate_photograph(0), 2), (Image.new("RGB", (SIZE, SIZE), "gray"), 1)],
    ids=["fixed camera", "plain background"],
)
def test_scenes_with_one_background_stay_distinct(background, object_count, tmp_path):
    scenes = {seed: draw_scene(background, seed, object_count) for seed in range(60)}
    images = save_images(tmp_path, scenes, ".png") + save_images(tmp_path, {0: scenes[0]})
    group_ids = group_near_duplicates(images)
    assert len(set(group_ids)) >= 50
    assert group_ids[-1] == group_ids[0]


def test_the_generated_scenes_have_no_near_duplicates():
    images = [
        image
        for split in ("train", "val")
        for image in locate_source(f"@scenes:{split}").read().images
    ]
    assert group_near_duplicates(images) == list(range(len(images)))


def test_distinct_images_keep_every_combination_of_classes(tmp_path):
    paths = [image.path for image in save_images(tmp_path, generate_frames(2, 3))]
    images = [
        ImageRecord(path, (Annotation(name, (0, 0, 1, 1)),))
        for path, name in zip(paths, "aabaaa", strict=True)
    ]
    assert select_distinct_images(images) == [images[0], images[2], images[3]]


def test_the_automatic_split_keeps_frames_together_and_takes_enough_groups(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_yolo_dataset(tmp_path, train=generate_frames(50, 4))
    train, val = partitioning.read_train_and_val(Source(tmp_path, None))
    train_counts, val_counts = (
        Counter(int(stem) // 4 for stem in list_stems(part)) for part in (train, val)
    )
    assert (list(train_counts.values()), list(val_counts.values())) == ([4] * 30, [4] * 20)
    assert "150 of 200 images" in caplog.text


def test_without_near_duplicates_the_split_follows_the_hashed_digests(tmp_path):
    """Stored configs name `@val`, so this order must not change."""
    write_yolo_dataset(tmp_path, train=generate_frames(30, 1))

    def compute_key(path):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        return hashlib.sha256(digest.encode()).digest()

    expected = sorted(tmp_path.glob("images/train/*"), key=compute_key)[1:7]
    _, val = partitioning.read_train_and_val(Source(tmp_path, None))
    assert [image.path for image in val.images] == expected


def test_near_duplicates_leave_an_explicit_validation_split(tmp_path, caplog):
    sibling_stems = [f"a_jpg.rf.{letter * 32}" for letter in "ab"]
    train = generate_frames(5, 1) | {sibling_stems[0]: generate_photograph(10)}
    val = {
        "mirrored": ImageOps.mirror(generate_frame(0, 1)),
        "new": generate_photograph(11),
        sibling_stems[1]: generate_photograph(10).rotate(45),
    }
    write_yolo_dataset(tmp_path, train=train, val=val)
    assert list_stems(splits.read_inlier_set(f"{tmp_path}:@val", ["object"])) == ["new"]
    assert "Excluded 2 of 3 validation images" in caplog.text
    assert len(splits.read_inlier_set(f"{tmp_path}:val", ["object"]).images) == 3


def test_a_single_video_is_split_into_blocks_with_a_gap(tmp_path):
    panorama = Image.fromarray(np.hstack([generate_photograph(seed) for seed in range(3)]))
    frames = {f"{x:03}": panorama.crop((x, 0, x + SIZE, SIZE)) for x in range(0, 250, 2)}
    write_yolo_dataset(tmp_path, train=frames)
    train, val = partitioning.read_train_and_val(Source(tmp_path, None))
    assert len(train.images) >= 75 and len(val.images) >= 15
    assert min(abs(int(a) - int(b)) for a in list_stems(train) for b in list_stems(val)) >= 6


def test_copies_of_one_photograph_cannot_be_split(tmp_path):
    write_yolo_dataset(tmp_path, train=generate_frames(1, 30))
    with pytest.raises(InputError, match="counting near-duplicates as one"):
        partitioning.read_train_and_val(Source(tmp_path, None))


def test_each_file_is_read_and_each_source_is_split_once(tmp_path, monkeypatch):
    write_yolo_dataset(tmp_path, train=generate_frames(10, 1))
    read_counts, read_bytes, read_source = Counter(), Path.read_bytes, yolo.read
    monkeypatch.setattr(Path, "read_bytes", lambda p: read_counts.update([p]) or read_bytes(p))
    monkeypatch.setattr(yolo, "read", lambda p, s: read_counts.update([p]) or read_source(p, s))
    with partitioning.cache_splits():
        classes, _ = prepare_training_data(Source(tmp_path, None), [])
        splits.read_training_set([f"{tmp_path}:@train"], classes)
    paths = sorted(tmp_path.glob("images/train/*"))
    signatures = read_signatures(paths)
    assert [read_counts[path] for path in (tmp_path, *paths)] == [1] * 11
    generate_photograph(99).save(paths[0])
    assert read_signatures(paths[:1]) != signatures[:1]
