import json
import logging

import pytest

from ffs_mmdet import api
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.synthetic import ensure_generated

DATA = ("@scenes", "@unknown-shapes")


def test_json_boxes_give_the_metrics_of_their_model(model, tmp_path, monkeypatch):
    # Protocol B scores every box, also the duplicates that prediction would drop.
    monkeypatch.setattr("ffs_mmdet.evaluation.postprocessing.MAX_UNKNOWN_IOU", 1)
    api.calibrate(model, "@scenes", confidence=0)
    directories = [ensure_generated(name[1:]) / "val" for name in DATA]
    api.predict(model, directories, tmp_path / "out", drawings=False)
    expected = api.evaluate(model, *DATA, protocol="B")
    predictions_file, logits_file = tmp_path / "out/predictions.json", tmp_path / "logits.json"
    entries = json.loads(predictions_file.read_text())
    for entry in entries:
        entry["logits"] = [-entry.pop("outlier_score"), -1e9, -1e9]
        del entry["category"]
    logits_file.write_text(json.dumps(entries), encoding="utf-8-sig")
    for file in (predictions_file, logits_file):
        actual = api.evaluate(file, *DATA, protocol="B")
        assert actual["map"] == pytest.approx(expected["map"], abs=0.2)
        aurocs = [result["outliers"]["unknown-shapes"]["auroc"] for result in (actual, expected)]
        assert aurocs[0] == pytest.approx(aurocs[1], abs=0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"file_name": "0000.png"}, "add its directory"),
        ({"file_name": "other.png"}, "no file_name is the end"),
        ({"score": 90}, "between 0 and 1"),
        ({"bbox": [1, 2, 3]}, "cannot be read"),
    ],
)
def test_invalid_json_file_is_named_with_the_cause(change, cause, tmp_path):
    box = {"bbox": [1, 1, 5, 5], "category": "disc", "score": 0.5}
    names = ("scenes/val/0000.png", "unknown-shapes/val/0000.png")
    entries = [{"file_name": name, **box, **change} for name in names]
    (tmp_path / "a.json").write_text(json.dumps(entries))
    with pytest.raises(api.InputError, match=rf"a\.json.*{cause}"):
        api.evaluate(tmp_path / "a.json", *DATA)


def make_perfect_entries(format_name):
    images = locate_source("@scenes").read().images
    return [
        {
            "file_name": format_name(index, image.path),
            "bbox": [left, top, right - left, bottom - top],
            "category": name,
            "score": 0.46157852,
        }
        for index, image in enumerate(images)
        for name, (left, top, right, bottom), _ in image.annotations
    ]


def evaluate_entries(entries, directory):
    (directory / "a.json").write_text(json.dumps(entries))
    return api.evaluate(directory / "a.json", "@scenes")


@pytest.mark.parametrize(
    "pattern", ["{}.png", "VAL/{}.PNG", "C:\\Users\\me\\val\\{}.png", "/mnt/val/{}.jpg", "{}"]
)
def test_file_names_of_other_machines_match(pattern, tmp_path):
    entries = make_perfect_entries(lambda _, path: pattern.format(path.stem))
    assert evaluate_entries(entries, tmp_path)["map"] == pytest.approx(100)


def test_boxes_of_other_sets_are_skipped_and_counted(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ffs_mmdet"), "propagate", True)
    entries = make_perfect_entries(lambda _, path: f"scenes/val/{path.name}")
    others = [
        {
            **entry,
            "file_name": entry["file_name"].replace(old, new),
            "bbox": [0, 0, 9, 9],
            "score": 1,
        }
        for entry in entries
        for old, new in (("val", "train"), ("scenes", "clips"))
    ]
    assert evaluate_entries(entries + others, tmp_path)["map"] == pytest.approx(100)
    assert f"Skipped {len(others)} boxes of 256 images" in caplog.text


def test_mostly_unmatched_file_names_are_refused(tmp_path):
    entries = make_perfect_entries(lambda index, path: f"x{path.name}" if index % 8 else path.name)
    with pytest.raises(api.InputError, match=r"112 file names such as 'x0001\.png' match no image"):
        evaluate_entries(entries, tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"score": None}, "box 3 cannot"), ({"bbox": [0, 0, "nan", 1]}, "box 3 .*not finite")],
)
def test_invalid_value_is_reported_with_its_row(change, cause, tmp_path):
    entries = make_perfect_entries(lambda _, path: path.name)
    entries[2] |= change
    with pytest.raises(api.InputError, match=cause):
        evaluate_entries(entries, tmp_path)


def test_deeply_nested_json_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("[" * 1_000_000)
    with pytest.raises(api.InputError, match="cannot be read as JSON"):
        api.evaluate(tmp_path / "a.json", "@scenes")
