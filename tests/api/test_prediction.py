import json
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from ffs_mmdet import api
from ffs_mmdet.cli import app
from ffs_mmdet.datasets.image_io import find_images, read_rgb
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.synthetic import ensure_generated
from tests.videos import probe_video, write_video

SCENES = find_images(ensure_generated("scenes") / "val")[:3]
SCENE = SCENES[0]


def read_predictions(output_directory):
    by_file_name = {}
    for prediction in json.loads((output_directory / "predictions.json").read_text()):
        by_file_name.setdefault(prediction.pop("file_name"), []).append(prediction)
    return by_file_name


def list_drawings(output_directory):
    directory = output_directory / "drawn"
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in files)


def test_boxes_follow_coco_conventions(detector):
    dataset = locate_source("@scenes").read()
    image = dataset.images[0]
    detections = detector(image.path)
    assert len(detections) == len(image.annotations)
    for name, (left, top, right, bottom), _ in image.annotations:
        nearest = min(detections, key=lambda box: abs(box.bbox[0] - left) + abs(box.bbox[1] - top))
        assert nearest.bbox == pytest.approx((left, top, right - left, bottom - top), abs=4)
        assert (nearest.category, nearest.category_id) == (name, dataset.category_ids[name])


def test_unknown_shapes_are_flagged_more_often_than_known_ones(detector):
    def compute_unknown_fraction(name):
        results = detector.batch(find_images(ensure_generated(name) / "val"))
        return np.mean([detection.unknown for detections in results for detection in detections])

    assert compute_unknown_fraction("scenes") < 0.08
    assert compute_unknown_fraction("unknown-shapes") > 0.2


def test_file_variants_give_the_same_result_and_corrupt_files_stop_nothing(stored_model, tmp_path):
    directory, original = tmp_path / "in", Image.open(SCENE)
    (directory / "b").mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in ("a.png", "b/a.png", "ü 猫.PNG", "\udcff.png"):
        original.save(directory / name)
    original.convert("RGBA").save(directory / "alpha.png")
    original.convert("CMYK").save(directory / "a.tif")
    original.rotate(90).save(directory / "rotated.png", exif=exif)
    valid_names = sorted(str(path.relative_to(directory)) for path in directory.rglob("*.*"))
    for name in (".DS_Store", "Thumbs.db", "bad.jpg"):
        (directory / name).write_text("no image")
    (directory / "truncated.png").write_bytes(SCENE.read_bytes()[:900])
    for _ in range(2):
        command = ["predict", str(stored_model), str(directory), "--out", str(directory)]
        error = CliRunner().invoke(app, command).exception
        assert isinstance(error, api.InputError)
        failed_paths = [line.partition(": cannot")[0] for line in str(error).split("\nerror: ")]
        assert failed_paths == [str(directory / "bad.jpg"), str(directory / "truncated.png")]
        predictions = read_predictions(directory)
        assert sorted(predictions) == valid_names
    assert all(boxes == predictions["a.png"] for boxes in predictions.values())
    assert list_drawings(directory) == [name.replace(".tif", ".tif.jpg") for name in valid_names]
    assert Image.open(directory / "drawn/a.png").tobytes() != original.tobytes()
    assert Image.open(directory / "a.png").tobytes() == original.tobytes()


def test_every_frame_of_videos_animations_and_tiffs_is_predicted(stored_model, detector, tmp_path):
    images, milliseconds = [read_rgb(scene) for scene in SCENES], [0, 40, 1000]
    write_video(tmp_path / "a.mkv", images, codec="ffv1", pix_fmt="bgr0", milliseconds=milliseconds)
    first, *others = map(Image.fromarray, images)
    first.save(tmp_path / "a.png", save_all=True, append_images=others, duration=[40, 960, 500])
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    (tmp_path / "bad.mp4").write_text("no video")

    summary = api.predict(stored_model, tmp_path, tmp_path / "out")

    assert summary.images == 9
    (failure,) = summary.failures
    assert "bad.mp4: cannot be read as a video" in failure
    results = list(enumerate(detector.batch(images)))
    predictions = read_predictions(tmp_path / "out")
    for name, timestamps in (
        ("a.mkv", [0, 0.04, 1]),
        ("a.png", [0, 0.04, 1]),
        ("a.tif", [None] * 3),
    ):
        expected = [(i, timestamps[i], list(box.bbox)) for i, boxes in results for box in boxes]
        actual = [(box["frame"], box.get("timestamp"), box["bbox"]) for box in predictions[name]]
        assert actual == expected
    pages = [f"a.tif/000{index}.jpg" for index in range(3)]
    assert list_drawings(tmp_path / "out") == ["a.mkv.mp4", "a.png.mp4", *pages]
    assert probe_video(tmp_path / "out/drawn/a.png.mp4") == ("h264", 1.5, [0, 0.04, 1])


def test_extreme_sizes_and_colliding_names_are_drawn(stored_model, tmp_path):
    sizes = {"a.bmp": (1, 1), "a.bmp.jpg": (1000, 1), "b.png": (1, 1000), "c.bmp": (70_000, 2)}
    for name, size in sizes.items():
        Image.open(SCENE).resize(size).save(tmp_path / name)
    summary = api.predict(stored_model, tmp_path, tmp_path / "out")
    assert (summary.images, summary.failures) == (4, [])
    names = ["a.bmp.jpg.jpg", "a.bmp.jpg", "b.png", "c.bmp.png"]
    assert [Image.open(tmp_path / "out/drawn" / name).size for name in names] == [*sizes.values()]


def test_a_drawing_that_cannot_be_written_keeps_its_predictions(stored_model, tmp_path):
    # With the drawing's suffix, these exceed the file system's limit of 255 bytes.
    names = ["a" * 251 + ".avi", "b" * 251 + ".bmp", "c.png"]
    write_video(tmp_path / names[0], [read_rgb(SCENE)] * 2, codec="ffv1", pix_fmt="bgr0")
    for name in names[1:]:
        Image.open(SCENE).save(tmp_path / name)
    summary = api.predict(stored_model, tmp_path, tmp_path / "out")
    assert [failure.partition(": its drawing")[0] for failure in summary.failures] == names[:2]
    assert list(read_predictions(tmp_path / "out")) == names
    assert list_drawings(tmp_path / "out") == ["c.png"]


def test_memory_does_not_grow_with_the_pixels_of_all_images(stored_model, tmp_path):
    def measure_peak_bytes(image_count):
        (directory := tmp_path / str(image_count)).mkdir()
        for index in range(image_count):
            (directory / f"{index}.png").symlink_to(SCENE)
        tracemalloc.start()
        api.predict(stored_model, directory, tmp_path / "out", drawings=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(464) - measure_peak_bytes(64) < 400 * 64 * 64


def test_the_error_of_an_uncalibrated_model_names_the_command(model):
    metadata = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps({**metadata, "calibration": None}))
    with pytest.raises(api.InputError, match="ffs calibrate"):
        api.Detector(model)


def test_any_class_name_is_drawn_as_text(model, tmp_path):
    metadata = json.loads((model / "model.json").read_text())
    names = ["$\\frac{a$ [b]", "=1+1\nü", "<b>|螺栓"]
    (model / "model.json").write_text(json.dumps({**metadata, "classes": names}))
    assert api.predict(model, SCENE, tmp_path).failures == []
    assert {box["category"] for box in read_predictions(tmp_path)[SCENE.name]} <= set(names)
