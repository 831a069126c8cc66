"""A calibrated model, ready for images."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ffs_mmdet.api.calibration import load_predictor
from ffs_mmdet.backends import NO_DETECTOR
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.evaluation.calibration import validate_confidence
from ffs_mmdet.inference.batching import get_image_size
from ffs_mmdet.inference.box_objects import convert_box_object
from ffs_mmdet.inference.calibration import load_calibration
from ffs_mmdet.inference.predictor import needs_detector
from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.structures.boxes import BoxPredictions, FlaggedBoxes
from ffs_mmdet.utils.errors import InputError

type ImageInput = Path | str | np.ndarray


class Detector:
    """`Detector(model)(image)` returns an image's boxes, most confident first.

    Args:
        score: by default the one that the model was last calibrated with.
        proposals: also report proposals that no detection of a known class overlaps.
        confidence: the lowest confidence of a reported box; by default the calibrated one, at
            which the acceptance rate holds.
        device: "cpu", "cuda" or "cuda:INDEX"; by default a GPU, if there is one.
        batch_size: the most images, and the most crops, in one forward pass.
        external_boxes: load only what `verify` needs, and not the model's detector.
    """

    def __init__(
        self,
        model: Path | str,
        *,
        score: str | None = None,
        proposals: bool = True,
        confidence: float | None = None,
        device: str | None = None,
        batch_size: int | None = None,
        external_boxes: bool = False,
    ) -> None:
        validate_confidence(confidence)
        self._requested_score = score
        self._predictor = load_predictor(
            model, score, external_boxes=external_boxes, device=device, batch_size=batch_size
        )
        self.classes = self._predictor.model.classes
        self.calibration = load_calibration(self._predictor)
        self._thresholds = self.calibration.detection_thresholds
        if not proposals:
            self._thresholds = self._thresholds.disable_proposals()
        if confidence is not None:
            self._thresholds = self._thresholds._replace(confidence=confidence)
        has_detector = self._predictor.model.backend != NO_DETECTOR
        self._predictor.load(detector=has_detector and not external_boxes)

    def __call__(self, image: ImageInput, /) -> list[Detection]:
        """`image` is a file, or a uint8 RGB array of shape (height, width, 3)."""
        return self.batch([image])[0]

    def batch(self, images: Sequence[ImageInput], /) -> list[list[Detection]]:
        """The same for several images, and faster than one call per image."""
        if len(images) == 0:
            return []
        return self.report_boxes([_load_pixels(image) for image in images])

    def verify(self, image: ImageInput, boxes: object, /) -> list[Detection]:
        """Score another detector's boxes on `image`: one detection per box, in the same order.

        A box without one of the model's classes gets the class of the nearest training object.

        Args:
            boxes: an (N, 4) array or tensor of left, top, right and bottom in pixels, a
                `supervision.Detections`, or the Ultralytics result of this image.
        """
        if needs_detector(self._predictor.score_names[0]):
            return self._verifier.verify(image, boxes)
        pixels = _load_pixels(image)
        predictions = convert_box_object(boxes, self._predictor.model, get_image_size(pixels))
        predictions = self._predictor.fill_missing_labels(pixels, predictions)
        (flagged,) = self._predictor.flag_boxes([pixels], [predictions], self.calibration.threshold)
        return self._convert_boxes(flagged)

    def report_boxes(
        self, images: Sequence[np.ndarray], predictions: Sequence[BoxPredictions] | None = None
    ) -> list[list[Detection]]:
        """`batch` on decoded images, whose `predictions` may replace those of the detector."""
        threshold = self.calibration.threshold
        results = self._predictor.predict(images, self._thresholds, threshold, predictions)
        return [
            self._convert_boxes(boxes[np.argsort(-boxes.reported_confidence, kind="stable")])
            for boxes in results
        ]

    @cached_property
    def _verifier(self) -> Detector:
        """This model with a score that works on any detector's boxes."""
        predictor = self._predictor
        return Detector(
            predictor.model.path,
            score=self._requested_score,
            device=predictor.device,
            batch_size=predictor.batch_size,
            external_boxes=True,
        )

    def _convert_boxes(self, boxes: FlaggedBoxes) -> list[Detection]:
        bboxes, confidences = boxes.box.astype(float), boxes.reported_confidence
        bboxes[:, 2:] -= bboxes[:, :2]
        bboxes = bboxes.round(2)
        return [
            Detection(
                bbox=tuple(bboxes[row].tolist()),
                category_id=self._predictor.model.category_ids[boxes.label[row]],
                category=self.classes[boxes.label[row]],
                score=float(confidences[row]),
                outlier_score=float(boxes.outlier_score[row]),
                unknown=bool(boxes.unknown[row]),
                proposal=bool(boxes.proposal[row]),
            )
            for row in range(len(boxes))
        ]


def _load_pixels(image: ImageInput) -> np.ndarray:
    if isinstance(image, Path | str):
        return read_rgb(Path(image))
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or pixels.size == 0:
        raise InputError(
            f"an image must be uint8 of shape (height, width, 3), got {pixels.dtype} {pixels.shape}"
        )
    return pixels
