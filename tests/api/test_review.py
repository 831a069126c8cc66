import base64
import dataclasses
import io
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from ffs_mmdet import api
from ffs_mmdet.api import prediction
from ffs_mmdet.api.review_inputs import select_unknown_rows
from ffs_mmdet.cli import app
from ffs_mmdet.datasets.image_io import find_images, read_rgb
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.inference.calibration import store_in_model
from ffs_mmdet.inference.nearest_labels import BANK_LABELS
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model, write_metadata
from ffs_mmdet.storage.prediction_rows import PredictionRow
from ffs_mmdet.storage.prelabels import name_groups
from ffs_mmdet.storage.score_state import read_score_state, write_score_state
from tests.videos import write_video

FIXTURE = Path(__file__).parents[1] / "fixtures/v2/model"
IMAGES = find_images(ensure_generated("mixed-shapes"))[:12]
ANNOTATION_FILE = "prelabels/annotations/instances_default.json"


class Page(HTMLParser):
    """The tags, and per box its text, thumbnail and training thumbnails."""

    def __init__(self, output_directory):
        super().__init__()
        self.tags, self.boxes, self._box = [], [], None
        self.source = (output_directory / "review.html").read_text()
        self._thumbnails = dict(re.findall(r"\.(t\d+) \{.*?base64,(.*?)\)", self.source))
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes := dict(attributes)))
        if tag == "article":
            self.boxes.append(box := {"text": "", "neighbors": []})
            self._box = box
        elif tag == "img":
            self._box["thumbnail"] = decode_thumbnail(attributes["src"].partition(",")[2])
        elif attributes.get("class", "").startswith("thumbnail"):
            thumbnail = self._thumbnails[attributes["class"].split()[1]]
            self._box["neighbors"].append(decode_thumbnail(thumbnail))

    def handle_endtag(self, tag):
        if tag == "article":
            self._box = None

    def handle_data(self, data):
        if self._box:
            self._box["text"] += data


def decode_thumbnail(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))), float)


def get_center_color(pixels):
    return pixels[len(pixels) // 2, pixels.shape[1] // 2]


def read_rows(output_directory):
    return json.loads((output_directory / "predictions.json").read_text())


def write_unknowns(output_directory, boxes):
    """Write predictions as version 0.2 did, from file names and corner boxes."""
    shared = {"category_id": 1, "category": "disc", "score": 0.5, "unknown": True}
    rows = [
        {"file_name": name, "bbox": [x, y, right - x, bottom - y], "outlier_score": 9, **shared}
        for name, (x, y, right, bottom) in boxes
    ]
    output_directory.mkdir(exist_ok=True)
    (output_directory / "predictions.json").write_text(json.dumps(rows))
    return output_directory


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A model whose verifier is fitted on `data`, a small dataset, and a run on `images`."""
    root = tmp_path_factory.mktemp("review")
    source = ensure_generated("scenes")
    content = json.loads((source / "annotations/instances_train.json").read_text())
    content["images"] = content["images"][:12]
    image_ids = {image["id"] for image in content["images"]}
    content["annotations"] = [row for row in content["annotations"] if row["image_id"] in image_ids]
    for directory in ("data/annotations", "data/train", "images"):
        (root / directory).mkdir(parents=True)
    (root / "data/annotations/instances_train.json").write_text(json.dumps(content))
    for image in content["images"]:
        shutil.copy(source / "train" / image["file_name"], root / "data/train")
    for path in IMAGES:
        shutil.copy(path, root / "images")
    model = read_model(shutil.copytree(FIXTURE, root / "model"))
    model = dataclasses.replace(model, training_sources=(f"{root}/data:train",))
    write_metadata(model, model.path)
    predictor = Predictor(model, ["verifier"], refit=True)
    store_in_model(predictor, model.calibrations["energy"])
    api.predict(model.path, root / "images", root / "out", drawings=False)
    return root


@pytest.fixture
def root(template, tmp_path):
    """A copy at another path, so every test also checks that the recorded paths are relative."""
    return shutil.copytree(template, tmp_path / "copy")


@pytest.fixture(scope="module")
def loaded_detector(template):
    return api.Detector(template / "model")


@pytest.fixture
def predict(root, loaded_detector, monkeypatch):
    monkeypatch.setattr(prediction, "Detector", lambda *args, **options: loaded_detector)
    return lambda inputs: api.predict(root / "model", inputs, root / "out", drawings=False)


def test_the_page_and_the_prelabels_hold_every_unknown_box(root):
    model_files = {path: path.stat().st_mtime_ns for path in (root / "model").rglob("*")}
    assert str(root.parents[1]) not in (root / "out/.ffs-predict.json").read_text()
    summary, rows = api.review(root / "out"), read_rows(root / "out")
    page, unknowns = Page(root / "out"), [row for row in rows if row["unknown"]]
    assert summary.shown == summary.unknown == len(page.boxes) == len(unknowns) > 2
    assert (summary.notes, summary.failures) == ([], [])
    for row in unknowns:
        values = (row["file_name"], f"{row['outlier_score']:.4g}", "Threshold-1.932")
        assert any(all(value in box["text"] for value in values) for box in page.boxes)
    assert all(len(box["neighbors"]) == 3 for box in page.boxes)
    links = [tag.get(name, "#") for _, tag in page.tags for name in ("src", "href")]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert model_files == {path: path.stat().st_mtime_ns for path in (root / "model").rglob("*")}

    file_names = {row["file_name"] for row in unknowns}
    expected = sorted(
        (row["file_name"], row["bbox"], "unknown" if row["unknown"] else row["category"])
        for row in rows
        if row["file_name"] in file_names
    )
    coco = COCO(root / "out" / ANNOTATION_FILE)
    assert "Model-labelled" in coco.dataset["info"]["description"]
    assert expected == sorted(
        (
            coco.imgs[row["image_id"]]["file_name"],
            row["bbox"],
            coco.cats[row["category_id"]]["name"].partition("-")[0],
        )
        for row in coco.anns.values()
    )
    images = locate_source(summary.prelabels).read().images
    assert sum(len(image.annotations) for image in images) == len(expected)
    for image in images:
        assert image.path.read_bytes() == (root / "images" / image.path.name).read_bytes()
    assert not any("prelabels" in path.parts for path in find_images(root))


@pytest.fixture
def training_objects(root):
    """Predictions that flag each training object, so its nearest training object is itself."""
    images = locate_source(f"{root}/data:train").read().images
    objects = [(image.path.name, item) for image in images for item in image.annotations]
    write_unknowns(root / "objects", [(name, item.box) for name, item in objects])
    shutil.copytree(root / "data/train", root / "copies")
    return objects


def review_objects(root, **options):
    return api.review(root / "objects", model=root / "model", images=root / "copies", **options)


def assert_nearest_classes_are_correct(page, objects):
    actual = [re.search(r"(\S+\.png).*?([a-z]+)1\.00", box["text"], re.S) for box in page.boxes]
    assert sorted(match.groups() for match in actual) == sorted(
        (name, item.name) for name, item in objects
    )


@pytest.mark.parametrize("case", ["stored", "no verifier", "moved data"])
def test_a_training_object_is_its_own_nearest_neighbor(case, root, training_objects):
    if case == "no verifier":
        shutil.rmtree(root / "model/scores")
    fit_on = f"{(root / 'data').rename(root / 'moved')}:train" if case == "moved data" else None
    review_objects(root, fit_on=fit_on)
    page = Page(root / "objects")
    assert_nearest_classes_are_correct(page, training_objects)
    for box in page.boxes:
        expected = get_center_color(box["thumbnail"])
        assert get_center_color(box["neighbors"][0]) == pytest.approx(expected, abs=30)
    assert (root / "model/scores").exists() == (case != "no verifier")


@pytest.mark.parametrize("change", ["removed", "fewer objects", "reordered", "replaced images"])
def test_changed_training_data_gives_class_names_alone(change, root, training_objects):
    file = root / "data/annotations/instances_train.json"
    content = json.loads(file.read_text())
    if change == "fewer objects":
        content["annotations"].pop()
    elif change == "reordered":
        content["annotations"].reverse()
    elif change == "replaced images":
        for path in (root / "data/train").iterdir():
            Image.fromarray(255 - read_rgb(path)).save(path)
    file.write_text(json.dumps(content))
    if change == "removed":
        shutil.rmtree(root / "data")
    review_objects(root)
    page = Page(root / "objects")
    assert "have no thumbnails" in page.source
    assert not any(box["neighbors"] for box in page.boxes)
    assert_nearest_classes_are_correct(page, training_objects)


def test_an_older_verifier_without_bank_labels_gives_class_names(root, training_objects):
    state = read_score_state(file := root / "model/scores/verifier.safetensors")
    arrays = {name: values for name, values in state.arrays.items() if name != BANK_LABELS}
    write_score_state(file, dataclasses.replace(state, arrays=arrays))
    shutil.rmtree(root / "data")
    review_objects(root)
    assert_nearest_classes_are_correct(Page(root / "objects"), training_objects)


def test_without_a_verifier_and_training_data_the_detected_class_remains(root):
    shutil.rmtree(root / "model/scores")
    shutil.rmtree(root / "data")
    assert "No training objects" in api.review(root / "out").notes[0]
    assert re.search("disc|square|triangle", Page(root / "out").boxes[0]["text"])


def test_video_frames_are_shown_with_their_time_and_extracted(root, predict):
    pixels = [read_rgb(path) for path in IMAGES]
    predict(write_video(root / "clip.mkv", pixels, codec="ffv1", rate=2, pix_fmt="bgr0"))
    numbers = {row["frame"] for row in read_rows(root / "out") if row["unknown"]}
    images = locate_source(api.review(root / "out").prelabels).read().images
    assert {int(image.path.stem) for image in images} == numbers != set()
    for image in images:
        number = int(image.path.stem)
        assert np.abs(read_rgb(image.path) - pixels[number].astype(int)).mean() < 8
        assert f", frame {number}, {number / 2:.2f} s" in Page(root / "out").source
    assert api.review(root / "out", limit=1).shown == len(Page(root / "out").boxes) == 1
    assert len(COCO(root / "out" / ANNOTATION_FILE).imgs) == 1


def test_a_rotated_photo_is_exported_upright(root):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save(root / "a.jpg", exif=exif)
    write_unknowns(root / "rotated", [("a.jpg", (0, 25, 20, 40)), ("a.jpg", (90, 90, 90, 90))])
    summary = api.review(root / "rotated", model=root / "model", images=root / "a.jpg")
    assert Image.open(summary.prelabels / "images/default/a.jpg").size == (20, 40)


def test_no_unknown_boxes(root, predict):
    Image.new("RGB", (64, 64)).save(root / "empty.png")
    assert predict(root / "empty.png").unknown == 0
    result = CliRunner().invoke(app, ["review", str(root / "out")])
    assert result.exit_code == 0
    assert "No unknown objects" in Page(root / "out").source
    assert COCO(root / "out" / ANNOTATION_FILE).anns == {}


def test_names_stay_text(root):
    name, class_name = '"><img src=x>{{ 7 }}猫\udcff.png', "</style><script>x</script>"
    shutil.copy(IMAGES[0], root / name)
    model = read_model(root / "model")
    write_metadata(dataclasses.replace(model, classes=(class_name, "b", "c")), model.path)
    file = write_unknowns(root / "names", [(name, (5, 5, 30, 30))]) / "predictions.json"
    file.write_text(file.read_text().replace("disc", class_name))
    api.review(root / "names", model=model.path, images=root)
    page = Page(root / "names")
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img"]
    assert name.replace("\udcff", "\\udcff") in page.boxes[0]["text"]
    assert class_name in page.boxes[0]["text"]


def test_an_output_without_a_record_names_the_missing_options(root):
    (root / "out/.ffs-predict.json").unlink()
    with pytest.raises(api.InputError, match="add --model MODEL and --images DIRECTORY"):
        api.review(root / "out")
    with pytest.raises(api.InputError, match="No input is readable"):
        api.review(root / "out", model=root / "model", images=root / "data")
    assert [path.name for path in (root / "out").iterdir()] == ["predictions.json"]
    # The default score of this model is the verifier, whose threshold contradicts the flags.
    shutil.rmtree(shutil.copytree(FIXTURE, root / "released") / "scores")
    api.review(
        root / "out", model=root / "released", images=root / "images", fit_on=f"{root}/data:train"
    )
    assert "Threshold-1.932" in Page(root / "out").boxes[0]["text"]


def test_a_changed_input_is_reported_and_the_others_are_shown(root):
    name = next(row["file_name"] for row in read_rows(root / "out") if row["unknown"])
    Image.new("RGB", (64, 64)).save(root / "images" / name)
    summary = api.review(root / "out")
    assert summary.failures == [f"{root / 'images' / name}: has changed since predict ran"]
    assert 0 < summary.shown < summary.unknown


@pytest.mark.parametrize("name", ["../a.png", "/a.png"])
def test_a_file_name_outside_the_inputs_is_refused(name, tmp_path):
    with pytest.raises(api.InputError, match="must stay inside"):
        api.review(write_unknowns(tmp_path, [(name, (0, 0, 9, 9))]))


def test_a_later_predict_removes_the_review_but_not_its_own_inputs(root, predict):
    prelabels = api.review(root / "out").prelabels
    predict(prelabels / "images")
    assert prelabels.exists() and not (root / "out/review.html").exists()
    prelabels.rename(root / "moved")
    predict(root / "images")
    api.review(root / "out")
    api.review(root / "out")
    predict(root / "images")
    assert {path.name for path in (root / "out").iterdir()} == {
        "predictions.json",
        ".ffs-predict.json",
    }


@pytest.mark.parametrize("name", ["review.html", ANNOTATION_FILE, "prelabels/notes.txt"])
def test_edited_output_is_kept(name, root, predict):
    api.review(root / "out")
    (root / "out" / name).write_text("edited")
    with pytest.raises(api.InputError, match="was changed since"):
        api.review(root / "out")
    predict(root / "images")
    assert (root / "out" / name).read_text() == "edited"
    assert (root / "out/review.html").exists() == (name == "review.html")


def test_the_limit_is_shared_between_files_and_seconds():
    def make_row(name, frame, score):
        detection = api.Detection((0, 0, 1, 1), 1, "disc", 0.5, score, True)
        return PredictionRow(name, frame, frame and frame / 10, detection)

    rows = [make_row("a.mp4", frame, 100 - frame) for frame in range(30)]
    rows.append(make_row("b.png", None, 1))
    assert select_unknown_rows(rows, 4) == [0, 10, 20, 30]


def test_group_names_differ_from_the_classes():
    assert name_groups(1, ["unknown-1"]) == ["new-unknown", "new-unknown-1"]
