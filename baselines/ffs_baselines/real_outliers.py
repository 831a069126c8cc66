"""A positive control: the outlier loss on real outliers' features, in place of synthetic ones.

It trains on outliers, so it is not a baseline. If it yields no gain, the setup cannot show one.
"""

from collections.abc import Mapping, Sequence

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ffs_baselines.detector import RegularisedFasterRCNN, Regulariser, TrainingPass
from ffs_mmdet.datasets.splits import is_tuning_image, read_outlier_set
from ffs_mmdet.engine.data_pipeline import ImageDataset
from ffs_mmdet.layers.energy import compute_energy
from ffs_mmdet.models.outlier_losses import BCEOutlierLoss
from ffs_mmdet.models.regularization import select_foreground
from ffs_mmdet.models.step import create_step_generator


@MODELS.register_module()
class RealOutliers(Regulariser):
    """Applies the outlier loss to RoI features of real outlier images.

    Args:
        source: an outlier dataset, of which only the tuning images are used.
        all_images: use all images of `source`, which then must not be reported on.
        images: the number of images sampled per step.
        boxes: the number of RoIs per image, those with the lowest background probability.
        detached: train only the classifier layer, as synthetic features do.
    """

    def __init__(
        self,
        *,
        box_head: BBoxHead,
        source: str,
        classes: list[str],
        pipeline: Sequence[Mapping[str, object]],
        all_images: bool = False,
        images: int = 4,
        boxes: int = 10,
        detached: bool = True,
    ) -> None:
        super().__init__(box_head=box_head)
        outlier_images = read_outlier_set(source, classes).images
        tuning_images = [
            image for image in outlier_images if all_images or is_tuning_image(image.path.name)
        ]
        self.dataset = ImageDataset(tuning_images, classes, pipeline)
        self.outlier_loss = BCEOutlierLoss(num_classes=box_head.num_classes)
        self.images_per_step, self.boxes_per_image, self.detached = images, boxes, detached

    def forward(self, detector: RegularisedFasterRCNN, step: TrainingPass) -> dict[str, Tensor]:
        head = detector.roi_head
        classify = head.bbox_head.fc_cls
        inliers = select_foreground(step.sampled, step.features, classify(step.features)).logits
        with torch.set_grad_enabled(not self.detached):
            features = self._extract_outlier_features(detector)
        outliers = classify(features)
        return {
            "loss_outlier": head.alpha * self.outlier_loss(inliers, outliers),
            "energy_gap": (
                compute_energy(outliers).mean() - compute_energy(inliers).mean()
            ).detach(),
        }

    def _extract_outlier_features(self, detector: RegularisedFasterRCNN) -> Tensor:
        generator = create_step_generator("real outliers", torch.device("cpu"))
        permutation = torch.randperm(len(self.dataset), generator=generator)
        samples = [self.dataset[index] for index in permutation[: self.images_per_step].tolist()]
        batch = detector.data_preprocessor(pseudo_collate(samples), False)
        pyramid, head = detector.extract_feat(batch["inputs"]), detector.roi_head
        with torch.no_grad():
            proposals = detector.rpn_head.predict(pyramid, batch["data_samples"])
        boxes = [image_proposals.bboxes for image_proposals in proposals]
        features, logits, _ = head.classify(head.pool(pyramid, boxes))
        box_counts = [len(image_boxes) for image_boxes in boxes]
        background_probabilities = logits.softmax(1)[:, -1].split(box_counts)
        per_image = zip(features.split(box_counts), background_probabilities, strict=True)
        return torch.cat(
            [
                image_features[probabilities.argsort()[: self.boxes_per_image]]
                for image_features, probabilities in per_image
            ]
        )
