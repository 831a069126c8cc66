import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from PIL import Image

from ffs_mmdet import api
from ffs_mmdet.api import demo, prediction
from ffs_mmdet.datasets.image_io import find_images, read_rgb
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.storage.prediction_output import create_staging_directory
from tests.videos import write_video

FIRST, SECOND = find_images(ensure_generated("scenes") / "val")[:2]
LEGACY_DETECTION = {
    "file_name": "a.tif",
    "bbox": [1, 2, 3, 4],
    "category_id": 1,
    "category": "disc",
    "score": 0.9,
    "outlier_score": 0.1,
    "unknown": False,
    "proposal": False,
}


@pytest.fixture
def predict(detector, monkeypatch):
    """`api.predict` without loading the model again."""
    monkeypatch.setattr(prediction, "Detector", lambda *args, **options: detector)
    return lambda inputs, out, **options: api.predict("unused", inputs, out, **options)


@pytest.fixture
def earlier_output(predict, tmp_path):
    predict(FIRST, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def legacy_output(tmp_path):
    """As version 0.2 wrote it. Only a.tif has a detection."""
    (directory := tmp_path / "legacy/drawn").mkdir(parents=True)
    (directory.parent / "predictions.json").write_text(f"[\n{json.dumps(LEGACY_DETECTION)}\n]\n")
    for name in ("a.tif.jpg", "b.jpg", "c.png"):
        Image.fromarray(read_rgb(FIRST)).save(directory / name, quality=90, compress_level=1)
    write_video(directory / "d.avi.mp4", [read_rgb(FIRST)], codec="mpeg4")
    return directory.parent


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def read_file_names(directory):
    return {box["file_name"] for box in json.loads((directory / "predictions.json").read_text())}


def assert_refused_before_loading_the_model(directory, name):
    expected = read_tree(directory)
    with pytest.raises(api.InputError, match=f"{name}: was not written by predict"):
        api.predict("missing-model", SECOND, directory)
    assert read_tree(directory) == expected


@pytest.mark.parametrize("output", ["earlier_output", "legacy_output"])
@pytest.mark.parametrize("drawings", [True, False])
def test_a_run_replaces_all_earlier_output_and_nothing_else(output, drawings, predict, request):
    directory = request.getfixturevalue(output)
    (directory / "notes.txt").write_text("notes")
    (directory / "drawn/.DS_Store").touch()
    predict(SECOND, directory, drawings=drawings)
    assert read_file_names(directory) == {SECOND.name}
    assert [path.name for path in directory.glob("drawn/[!.]*")] == [SECOND.name] * drawings
    assert (directory / "notes.txt").read_text() == "notes"


@pytest.mark.parametrize("output", ["earlier_output", "legacy_output", "tmp_path"])
@pytest.mark.parametrize(
    "name", ["predictions.json", "drawn/user.jpg", "drawn/user.png", "drawn/.notes/a.txt"]
)
def test_a_user_file_is_never_replaced(output, name, request):
    path = (directory := request.getfixturevalue(output)) / name
    path.parent.mkdir(exist_ok=True, parents=True)
    if path.suffix in (".jpg", ".png"):
        cv2.imwrite(str(path), read_rgb(FIRST))
    else:
        path.write_text('[{"image_id": 1}]')
    assert_refused_before_loading_the_model(directory, name)


def test_edited_predictions_are_never_replaced(earlier_output):
    path = earlier_output / "predictions.json"
    path.write_text(path.read_text().replace("false", "true"))
    assert_refused_before_loading_the_model(earlier_output, path.name)


def test_the_demo_refuses_before_training(tmp_path):
    (tmp_path / "predictions.json").write_text("{}")
    with pytest.raises(api.InputError, match="was not written by predict"):
        demo.run_demo(tmp_path)
    assert not (tmp_path / "model").exists()


def test_without_drawings_a_user_directory_named_drawn_stays_an_input(predict, tmp_path):
    (tmp_path / "drawn").mkdir()
    shutil.copy(FIRST, tmp_path / "drawn")
    for _ in range(2):
        predict(tmp_path, tmp_path, drawings=False)
        assert read_file_names(tmp_path) == {f"drawn/{FIRST.name}"}


def test_drawings_are_no_inputs_of_a_later_run(predict, earlier_output, legacy_output, tmp_path):
    shutil.copy(SECOND, tmp_path)
    assert predict(tmp_path, tmp_path / "later").images == 1


def test_without_a_readable_input_nothing_is_written(predict, earlier_output, tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    expected = read_tree(tmp_path)
    for directory in (earlier_output, tmp_path / "new/out"):
        assert len(predict(tmp_path / "bad.jpg", directory).failures) == 1
    assert read_tree(tmp_path) == expected


@pytest.mark.parametrize("rename_count", range(1, 7))
def test_an_interrupted_commit_is_rolled_back(rename_count, predict, earlier_output, monkeypatch):
    expected, rename, targets = read_tree(earlier_output), Path.rename, []

    def rename_and_interrupt(source, target):
        targets.append(rename(source, target))
        if len(targets) == rename_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict(SECOND, earlier_output)
    assert read_tree(earlier_output) == expected


def test_a_concurrent_run_is_refused(predict, tmp_path):
    with create_staging_directory(tmp_path) as staging_directory:
        with pytest.raises(api.InputError, match="another predict"):
            predict(FIRST, tmp_path)
        assert staging_directory.exists()


SIGNALED_COMMAND = """
import signal, sys
from pathlib import Path
from ffs_mmdet import cli
from ffs_mmdet.utils.files import write_atomically

@cli.app.command()
def write(target: Path, signal_number: int):
    with write_atomically(target) as temporary_path:
        temporary_path.touch()
        try:
            signal.raise_signal(signal_number)
        finally:
            signal.raise_signal(signal_number)
            print("cleaned up")

signal.signal(int(sys.argv[-1]), signal.SIG_DFL)
cli.main()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_runs_the_cleanup_of_any_command_even_if_repeated(signal_number, tmp_path):
    command = [sys.executable, "-c", SIGNALED_COMMAND, "write", tmp_path / "a", str(signal_number)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout) == (128 + signal_number, "cleaned up\n")
    assert list(tmp_path.iterdir()) == []
