"""From a detector and a batch to predictions, with RoI features and the top proposals."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ffs_mmdet.acceleration.building import get_acceleration
from ffs_mmdet.acceleration.graphed_detector import GraphedDetector
from ffs_mmdet.models.box_heads import LogitsBoxHead, list_box_heads
from ffs_mmdet.models.feature_heads import FeatureRoIHead, Pyramid
from ffs_mmdet.structures.boxes import MAX_PROPOSALS, BoxPredictions
from ffs_mmdet.utils.device import to_device_async
from ffs_mmdet.utils.errors import InputError

# A larger batch overflows a CPU's caches, and is slower than its images one at a time.
_MAX_CPU_BATCH_PIXELS, _MAX_GPU_BATCH_PIXELS = 700_000, 9_000_000
_INSTANCE_FIELDS = {
    "box": "bboxes",
    "label": "labels",
    "confidence": "scores",
    "logits": "logits",
    "rpn_score": "rpn_scores",
    "quality": "qualities",
    "box_gaps": "box_gaps",
    "features": "features",
}


def get_classifier_layer(detector: Any) -> Any:
    """Return the layer that maps a box's feature to its logits."""
    if not hasattr(detector, "roi_head"):
        return detector.bbox_head.classifier
    return list_box_heads(detector)[-1].fc_cls


def predict_batch(detector: Any, batch: Mapping[str, Any]) -> SampleList:
    """Run `detector` on a collated batch, and give each image the result that it would have alone.

    Padding changes the features near an image's edge, so only images of one padded shape share a
    forward pass. If the detector's RoI head reports logits, detections also have `features` and
    `rpn_scores`, and each sample has `proposals` with the same fields.
    """
    predictions: dict[int, DetDataSample] = {}
    for indices in _group_by_padded_shape(detector, batch["inputs"]):
        group = {key: [batch[key][i] for i in indices] for key in ("inputs", "data_samples")}
        if _reports_rois(detector):
            samples = _predict_with_rois(detector, group)
        else:
            samples = detector.test_step(group)
        predictions.update(zip(indices, samples, strict=True))
    return [predictions[index] for index in sorted(predictions)]


def _group_by_padded_shape(detector: Any, images: Sequence[Tensor]) -> Iterator[Sequence[int]]:
    acceleration = get_acceleration(detector)
    max_pixels = _MAX_GPU_BATCH_PIXELS if acceleration.cuda_branches else _MAX_CPU_BATCH_PIXELS
    is_batched = "batched_inference" in acceleration.speedups
    divisor = getattr(detector.data_preprocessor, "pad_size_divisor", 1)
    indices_by_shape = defaultdict(list)
    for index, pixels in enumerate(images):
        indices_by_shape[tuple(side + -side % divisor for side in pixels.shape[1:])].append(index)
    for (height, width), indices in indices_by_shape.items():
        group_size = max(1, max_pixels // (height * width)) if is_batched else 1
        yield from itertools.batched(indices, group_size, strict=False)


def _reports_rois(detector: Any) -> bool:
    roi_head = getattr(detector, "roi_head", None)
    return isinstance(roi_head, FeatureRoIHead) or (
        roi_head is not None
        and any(isinstance(box_head, LogitsBoxHead) for box_head in list_box_heads(roi_head))
    )


def _predict_with_rois(detector: Any, batch: dict[str, Any]) -> SampleList:
    batch = detector.data_preprocessor(batch, False)
    images, samples = batch["inputs"], batch["data_samples"]
    if isinstance(detector, GraphedDetector) and detector.supports_static_prediction(images):
        detections, proposals = detector.predict_with_proposals(images, samples)
    else:
        detections, proposals = _run_heads(detector, images, samples)
    for sample, image_detections, rois in zip(samples, detections, proposals, strict=True):
        _store_predictions(sample, image_detections, rois)
    return samples


def _run_heads(
    detector: Any, images: Tensor, samples: SampleList
) -> tuple[list[InstanceData], list[InstanceData]]:
    pyramid = detector.extract_feat(images)
    proposals = detector.rpn_head.predict(pyramid, samples, rescale=False)
    if isinstance(detector.roi_head, FeatureRoIHead):
        detections = detector.roi_head.predict(pyramid, proposals, samples, rescale=True)
    else:
        detections = _run_custom_roi_head(detector, pyramid, proposals, samples)
    if "features" not in proposals[0]:
        # MMDetection runs no box head on a batch without proposals.
        classifier = get_classifier_layer(detector)
        features = images.new_zeros(0, classifier.in_features)
        FeatureRoIHead.annotate_proposals(proposals, features, classifier(features))
    return detections, proposals


def _run_custom_roi_head(
    detector: Any, pyramid: Pyramid, proposals: list[InstanceData], samples: SampleList
) -> list[InstanceData]:
    """Other RoI heads do not annotate `proposals`, so a hook reads their classifier."""
    calls: list[tuple[Tensor, Tensor]] = []
    classifier = get_classifier_layer(detector)
    with classifier.register_forward_hook(lambda _, args, logits: calls.append((args[0], logits))):
        detections = detector.roi_head.predict(pyramid, proposals, samples, rescale=True)
    if calls:
        FeatureRoIHead.annotate_proposals(proposals, *calls[-1])
    return detections


def _store_predictions(sample: DetDataSample, detections: InstanceData, rois: InstanceData) -> None:
    features, logits = rois.features.float(), rois.logits.float()
    roi_indices = detections.pop("rois", detections.labels[:0])
    detections.features, detections.rpn_scores = features[roi_indices], rois.scores[roi_indices]
    if len(roi_indices) == 0:
        detections.logits = logits[:0]
    sample.pred_instances = detections
    scale = to_device_async(tuple(sample.scale_factor) * 2, logits).float()
    count = MAX_PROPOSALS + rois.get("known_count", 0)
    scores, labels = logits[:count].softmax(dim=1)[:, :-1].max(dim=1)
    sample.proposals = InstanceData(
        bboxes=rois.bboxes[:count] / scale,
        scores=scores,
        labels=labels,
        logits=logits[:count],
        features=features[:count],
        rpn_scores=rois.scores[:count],
    )
    if "qualities" in rois:
        detections.qualities = rois.qualities[roi_indices]
        sample.proposals.qualities = rois.qualities[:count]


def convert_sample(sample: Mapping[str, Any]) -> BoxPredictions:
    """Convert the fields of a `DetDataSample` to its detections, followed by its proposals."""
    if "logits" not in sample["pred_instances"]:
        raise InputError("the detector reports no logits; its roi_head must be OutlierAwareRoIHead")
    parts = []
    for kind in ("pred_instances", "proposals"):
        if (instances := sample.get(kind)) is not None:
            columns = {
                column: instances[field].cpu().numpy()
                for column, field in _INSTANCE_FIELDS.items()
                if field in instances
            }
            proposal = np.full(len(columns["label"]), kind == "proposals")
            parts.append(BoxPredictions.from_columns(columns, proposal=proposal))
    return BoxPredictions.concatenate(parts)
