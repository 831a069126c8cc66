"""Random detections, and their evaluation by pycocotools."""

import json
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ffs_mmdet.evaluation import detections
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Annotation, ImageRecord


def write_random_detections(path, *, images, classes, boxes, seed, ties=False):
    """Boxes matched objects of their class, false positives, crowds and empty images."""
    rng = np.random.default_rng(seed)
    names = [f"class {index}" for index in range(classes)]

    def draw_boxes(count):
        start = rng.integers(0, 200, (count, 2))
        return np.hstack([start, start + rng.integers(10, 120, (count, 2))]).astype(np.float32)

    def make_image(index):
        count = rng.integers(0, 6)
        ground_truth, object_labels = draw_boxes(count), rng.integers(classes, size=count)
        box_count = boxes if index % 7 else 0
        box, label = draw_boxes(box_count), rng.integers(classes, size=box_count)
        confidence = rng.uniform(0.05, 0.7, box_count)
        if count:
            matched = rng.integers(count, size=min(box_count, 2 * count))
            box[: len(matched)] = ground_truth[matched] + rng.integers(-4, 5, (len(matched), 4))
            label[: len(matched)] = object_labels[matched]
            confidence[: len(matched)] += 0.3
        objects = tuple(
            Annotation(names[object_label], tuple(corners.tolist()), bool(rng.random() < 0.15))
            for corners, object_label in zip(ground_truth, object_labels, strict=True)
        )
        logits = 3 * rng.standard_normal((box_count, classes + 1), np.float32)
        confidence = confidence.round(1) if ties else confidence
        predictions = BoxPredictions(
            box=box, label=label, confidence=confidence, columns={"logits": logits}
        )
        return ImageRecord(Path(f"{index}.jpg"), objects), predictions

    metadata = detections.Metadata(names, "model", path.stem)
    return detections.write_detections(path, metadata, map(make_image, range(images)))


def write_as_coco(file, directory):
    def to_entries(records, **extra_fields):
        sizes = records.box[:, 2:].astype(float) - records.box[:, :2]
        fields = {
            "id": np.arange(1, len(sizes) + 1),
            "image_id": records.image_index,
            "category_id": records.label,
            "bbox": np.hstack([records.box[:, :2], sizes]),
            "area": sizes.prod(axis=1),
            **extra_fields,
        }
        values = zip(*(column.tolist() for column in fields.values()), strict=True)
        return [dict(zip(fields, row, strict=True)) for row in values]

    objects, boxes = file.read_ground_truth(), file.read_boxes()
    ground_truth = {
        "info": {},
        "images": [{"id": index} for index in range(len(file))],
        "categories": [{"id": index} for index in range(len(file.metadata.classes))],
        "annotations": to_entries(objects, iscrowd=objects.crowd.astype(int)),
    }
    (directory / "truth.json").write_text(json.dumps(ground_truth))
    (directory / "results.json").write_text(json.dumps(to_entries(boxes, score=boxes.confidence)))
    return directory / "truth.json", directory / "results.json"


def run_coco_evaluation(annotations_file, results_file):
    ground_truth = COCO(str(annotations_file))
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(str(results_file)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation
