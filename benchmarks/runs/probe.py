"""A trained model's RoI features on inlier images, and the outliers that it synthesizes."""

from typing import Any, NamedTuple

import torch
from mmengine.dataset import pseudo_collate
from mmengine.utils import import_modules_from_strings
from torch import Tensor

from benchmarks.profile import ConfigValues
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.records import EvaluationPlan
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.data_pipeline import ImageDataset
from ffs_mmdet.layers.energy import compute_energy
from ffs_mmdet.models.synthesizer import OutlierSynthesizer
from ffs_mmdet.storage.model_directory import ModelDirectory

MAX_IMAGES, MIN_OUTLIERS = 200, 300


class FeatureSample(NamedTuple):
    synthesizer: OutlierSynthesizer
    classes: tuple[str, ...]
    inliers: Tensor
    labels: Tensor
    background: Tensor
    outliers: Tensor
    outlier_logits: Tensor

    @torch.no_grad()
    def compute_log_likelihoods(self) -> list[Tensor] | None:
        """Of inliers, background and outliers; None if the method has no density model."""
        groups = (self.inliers, self.background, self.outliers)
        try:
            return list(map(self.synthesizer.log_likelihood, groups))
        except NotImplementedError:
            return None


@torch.no_grad()
def sample_features(
    directory: ModelDirectory, config: ConfigValues, evaluation: EvaluationPlan
) -> FeatureSample:
    """Sample RoIs as in training, on inlier images that were not trained on."""
    import_modules_from_strings(**config["custom_imports"])
    model = MMDetectionModel(directory)
    detector: Any = model.build_detector(with_method=True)
    head = detector.roi_head
    images = read_planned_sets(evaluation).inliers.images
    stride = max(1, len(images) // MAX_IMAGES)
    dataset = ImageDataset(images[::stride][:MAX_IMAGES], directory.classes, model.test_pipeline)
    torch.manual_seed(0)
    parts = []
    for index in range(len(dataset)):
        batch = detector.data_preprocessor(pseudo_collate([dataset[index]]), False)
        pyramid, samples = detector.extract_feat(batch["inputs"]), batch["data_samples"]
        (rois,) = head.sample_rois(pyramid, detector.rpn_head.predict(pyramid, samples), samples)
        features = head.classify(head.pool(pyramid, [rois.priors]))[0]
        foreground_count = len(rois.pos_inds)
        background = features[foreground_count:][: max(foreground_count, 1)]
        parts.append((features[:foreground_count], rois.pos_gt_labels, background))
    inliers, labels, background = map(torch.cat, zip(*parts, strict=True))
    generator = torch.Generator(inliers.device).manual_seed(0)
    draws = [head.synthesizer.synthesize(inliers, labels, generator)]
    while len(draws) * max(len(draws[0]), 1) < MIN_OUTLIERS:
        draws.append(head.synthesizer.synthesize(inliers, labels, generator))
    outliers = torch.cat(draws)
    logits = head.bbox_head.fc_cls(outliers)
    return FeatureSample(
        head.synthesizer, directory.classes, inliers, labels, background, outliers, logits
    )


def compute_diagnostics(
    directory: ModelDirectory, config: ConfigValues, evaluation: EvaluationPlan
) -> dict[str, float]:
    """For the `checks` table. If Phi's slope is negative, the loss raises inliers' energies."""
    weights = MMDetectionModel(directory).read_weights()
    phi = next((value for name, value in weights.items() if name.endswith("phi.weight")), None)
    diagnostics = {} if phi is None else {"phi_slope": (phi[1] - phi[0]).item()}
    if config["model"]["roi_head"].get("synthesizer"):
        diagnostics |= _compute_medians(sample_features(directory, config, evaluation))
    return diagnostics


def _compute_medians(sample: FeatureSample) -> dict[str, float]:
    if len(sample.outliers) == 0:
        return {}
    medians = {}
    if likelihoods := sample.compute_log_likelihoods():
        inliers, background, outliers = likelihoods
        medians = {
            "inlier_likelihood": inliers.median().item(),
            "background_likelihood": background.median().item(),
            "synthetic_likelihood": outliers.median().item(),
            "synthetic_in_tail": 100 * (outliers < inliers.quantile(0.05)).float().mean().item(),
        }
    return {**medians, "synthetic_energy": compute_energy(sample.outlier_logits).median().item()}
