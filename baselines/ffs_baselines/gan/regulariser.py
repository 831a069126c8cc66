"""The detector is trained to predict a uniform class distribution on generated images."""

import math

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from torch import Tensor
from torch.nn import functional as F

from ffs_baselines.detector import RegularisedFasterRCNN, Regulariser, TrainingPass
from ffs_baselines.gan import networks
from ffs_mmdet.models.outlier_losses import compute_mean_or_zero
from ffs_mmdet.models.step import create_step_generator


def compute_kl_to_uniform(logits: Tensor) -> Tensor:
    """The mean of KL(uniform || softmax) over the rows, background included."""
    return compute_mean_or_zero(-logits.log_softmax(dim=1).mean(dim=1) - math.log(logits.shape[1]))


@MODELS.register_module()
class GAN(Regulariser):
    """Each step trains the discriminator, then the generator, then adds a loss on new fakes.

    Args:
        weight: weight of the KL divergence in the detector's loss.
        generator_weight: weight of the KL divergence in the generator's loss.
        width: channels of the DCGAN's outermost hidden layers.
        lr: learning rate of both Adam optimizers.
    """

    def __init__(
        self,
        *,
        box_head: BBoxHead,
        weight: float = 0.05,
        generator_weight: float = 1.0,
        width: int = 128,
        lr: float = 1e-3,
    ) -> None:
        super().__init__(box_head=box_head)
        self.generator = networks.SelfOptimizingNetwork(networks.build_generator(width), lr)
        self.discriminator = networks.SelfOptimizingNetwork(networks.build_discriminator(width), lr)
        self.weight, self.generator_weight = weight, generator_weight

    def forward(self, detector: RegularisedFasterRCNN, step: TrainingPass) -> dict[str, Tensor]:
        device = step.images.device
        shape = (3, len(step.images), networks.NOISE_DIM, 1, 1)
        noise = torch.randn(shape, generator=create_step_generator("gan", device), device=device)
        with self.discriminator.enable_gradients():
            real_images = _downsample_real_images(detector, step)
            real_loss = F.softplus(-self.discriminator(real_images)).mean()
            fake_loss = F.softplus(self.discriminator(self.generator(noise[0]))).mean()
            self.discriminator.step_optimizer(real_loss + fake_loss)
        with self.generator.enable_gradients():
            fakes = self.generator(noise[1])
            adversarial_loss = F.softplus(-self.discriminator(fakes)).mean()
            divergence = _compute_kl_on_fakes(detector, step, fakes)
            self.generator.step_optimizer(adversarial_loss + self.generator_weight * divergence)
        outlier_loss = _compute_kl_on_fakes(detector, step, self.generator(noise[2]))
        return {
            "loss_outlier": self.weight * outlier_loss,
            "discriminator_bce": (real_loss + fake_loss).detach(),
            "generator_bce": adversarial_loss.detach(),
        }


def _downsample_real_images(detector: RegularisedFasterRCNN, step: TrainingPass) -> Tensor:
    downsampled = [
        F.interpolate(
            image[None, :, : sample.img_shape[0], : sample.img_shape[1]], [networks.IMAGE_SIZE] * 2
        )
        for image, sample in zip(step.images, step.samples, strict=True)
    ]
    preprocessor = detector.data_preprocessor
    return (torch.cat(downsampled) * preprocessor.std + preprocessor.mean) / 255


def _compute_kl_on_fakes(
    detector: RegularisedFasterRCNN, step: TrainingPass, fakes: Tensor
) -> Tensor:
    """The divergence on the upsampled fakes, at the foreground RoIs of the real images."""
    preprocessor, head = detector.data_preprocessor, detector.roi_head
    normalized = (255 * fakes - preprocessor.mean) / preprocessor.std
    images = torch.zeros_like(step.images)
    for index, sample in enumerate(step.samples):
        height, width = sample.img_shape
        upsampled = F.interpolate(normalized[index, None], (height, width), mode="bilinear")
        images[index, :, :height, :width] = upsampled[0]
    maps = head.pool(detector.extract_feat(images), [rois.pos_priors for rois in step.sampled])
    return compute_kl_to_uniform(head.classify(maps)[1])
