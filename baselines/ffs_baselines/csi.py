"""CSI (Tack et al., NeurIPS 2020), as the STUD authors adapted it to detection.

Each image gets a copy that is rotated by a random multiple of 90 degrees. The RoI features are
trained to predict the rotation, and to be similar within a view and dissimilar across views.
"""

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.model.utils import stack_batch
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F

from ffs_baselines.detector import RegularisedFasterRCNN, Regulariser, TrainingPass
from ffs_mmdet.models.outlier_losses import compute_mean_or_zero
from ffs_mmdet.models.regularization import count_rois_per_draw
from ffs_mmdet.models.step import create_step_generator


def rotate_image_and_boxes(
    image: Tensor, boxes: Tensor, quarter_turns: int
) -> tuple[Tensor, Tensor]:
    """Rotate a (3, H, W) image and its boxes counterclockwise by `quarter_turns` * 90 degrees."""
    for _ in range(quarter_turns):
        left, top, right, bottom = boxes.unbind(dim=1)
        width = image.shape[2]
        boxes = torch.stack([top, width - right, bottom, width - left], dim=1)
        image = image.rot90(dims=(1, 2))
    return image, boxes


def compute_view_contrast(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """BCE on the cosine similarity of every pair: 1 within a view, 0 across the views."""
    unit_features = F.normalize(torch.cat([first, second]), dim=1)
    view_signs = torch.cat(
        [unit_features.new_ones(len(first)), -unit_features.new_ones(len(second))]
    )
    signed_features = unit_features * view_signs[:, None]
    return compute_mean_or_zero(F.softplus(signed_features @ signed_features.T / -temperature))


@MODELS.register_module()
class CSI(Regulariser):
    def __init__(
        self,
        *,
        box_head: BBoxHead,
        rotation_weight: float = 0.1,
        contrast_weight: float = 0.1,
        temperature: float = 0.5,
    ) -> None:
        super().__init__(box_head=box_head)
        self.rotation = nn.Linear(box_head.fc_cls.in_features, 4)
        self.rotation_weight, self.contrast_weight = rotation_weight, contrast_weight
        self.temperature = temperature

    def forward(self, detector: RegularisedFasterRCNN, step: TrainingPass) -> dict[str, Tensor]:
        head = detector.roi_head
        generator = create_step_generator("turns", torch.device("cpu"))
        rotations = torch.randint(4, (len(step.samples),), generator=generator).tolist()
        images, samples = _rotate_batch(
            step, rotations, detector.data_preprocessor.pad_size_divisor
        )
        pyramid = detector.extract_feat(images)
        rpn_losses, proposals = detector.run_rpn(pyramid, samples)
        boxes = [image.priors for image in head.sample_rois(pyramid, proposals, samples)]
        features = head.classify(head.pool(pyramid, boxes))[0]
        counts = [len(image_boxes) for image_boxes in boxes]
        log_probabilities = self.rotation(features).log_softmax(dim=1).split(counts)
        per_image = zip(log_probabilities, rotations, strict=True)
        rotation_losses = -torch.cat([values[:, target] for values, target in per_image])
        upright_counts = [len(image.pos_inds) + len(image.neg_inds) for image in step.sampled]
        views = zip(
            step.features.split(count_rois_per_draw(upright_counts, head.images_per_draw)),
            features.split(count_rois_per_draw(counts, head.images_per_draw)),
            strict=True,
        )
        contrast_losses = [compute_view_contrast(*pair, self.temperature) for pair in views]
        contrast = torch.stack(contrast_losses).mean()
        return {
            **{f"{name}_turned": value for name, value in rpn_losses.items()},
            "loss_rotation": self.rotation_weight * compute_mean_or_zero(rotation_losses),
            "loss_contrast": self.contrast_weight * contrast,
        }


def _rotate_batch(
    step: TrainingPass, rotations: list[int], pad_size_divisor: int
) -> tuple[Tensor, SampleList]:
    images, samples = [], []
    for padded, sample, quarter_turns in zip(step.images, step.samples, rotations, strict=True):
        height, width = sample.img_shape
        image, boxes = rotate_image_and_boxes(
            padded[:, :height, :width], sample.gt_instances.bboxes, quarter_turns
        )
        shape = tuple(image.shape[1:])
        pad_shape = tuple(side + -side % pad_size_divisor for side in shape)
        images.append(image)
        samples.append(DetDataSample(metainfo={"img_shape": shape, "pad_shape": pad_shape}))
        samples[-1].gt_instances = InstanceData(bboxes=boxes, labels=sample.gt_instances.labels)
    return stack_batch(images, pad_size_divisor), samples
