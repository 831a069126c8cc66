"""Outlier regularization of an RoI head: foreground features, a synthesizer and a loss."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.models.task_modules import SamplingResult
from mmdet.registry import MODELS
from torch import Tensor

import ffs_mmdet.models.outlier_losses  # noqa: F401
from ffs_mmdet.layers.energy import compute_energy
from ffs_mmdet.models.recipes import RECIPES, resolve_recipe
from ffs_mmdet.models.step import (
    create_step_generator,
    fork_initialization_rng,
)
from ffs_mmdet.utils.errors import InputError


@dataclass(frozen=True)
class Inliers:
    """A batch's foreground RoIs, in image order."""

    features: Tensor  # (N, D)
    logits: Tensor  # (N, K + 1)
    labels: Tensor  # (N,)
    counts: list[int]  # RoIs per image


class OutlierRegularization(BaseRoIHead):
    """Regularizes the last box head of an MMDetection RoI head with synthetic outliers.

    Without a synthesizer the head trains exactly as the stock one does: the Energy baseline.

    Args:
        synthesizer: config of an `OutlierSynthesizer`.
        outlier_loss: config of an `OutlierLoss`; `BCEOutlierLoss` by default.
        recipe: a name in `recipes.RECIPES`, which fills in what is not given.
        alpha: weight of the outlier loss.
        start_iter: the iteration at which the outlier loss starts.
        images_per_draw: how many images share one draw of outliers. The authors drew once per GPU,
            with 4 images on each.
        fit_reaches_detector: the synthesizer's own loss also trains the detector.
        loss_reaches_synthesizer: the outlier loss also trains the synthesizer.
    """

    def __init__(
        self,
        *,
        synthesizer: dict[str, Any] | None = None,
        outlier_loss: dict[str, Any] | None = None,
        recipe: str = "released",
        alpha: float = 0.1,
        start_iter: int = 12_000,
        images_per_draw: int = 4,
        fit_reaches_detector: bool | None = None,
        loss_reaches_synthesizer: bool | None = None,
        **head_arguments: Any,
    ) -> None:
        if unsupported := _find_unsupported_arguments(type(self), head_arguments):
            raise InputError(
                f"OutlierAwareRoIHead does not accept {', '.join(unsupported)}; it replaces "
                "StandardRoIHead and CascadeRoIHead only"
            )
        super().__init__(**head_arguments)
        if images_per_draw < 1:
            raise InputError(f"images_per_draw must be >= 1, got {images_per_draw}")
        method = resolve_recipe(
            dict(
                recipe=recipe,
                synthesizer=synthesizer,
                outlier_loss=outlier_loss,
                fit_reaches_detector=fit_reaches_detector,
                loss_reaches_synthesizer=loss_reaches_synthesizer,
            )
        )
        self.alpha, self.start_iter, self.images_per_draw = alpha, start_iter, images_per_draw
        self.fit_reaches_detector = method["fit_reaches_detector"]
        self.loss_reaches_synthesizer = method["loss_reaches_synthesizer"]
        self._inlier_observers: list[Callable[[Inliers], None]] = []
        self.synthesizer = None
        if synthesizer:
            _check_recipe_applies(recipe, synthesizer["type"])
            classes = {"num_classes": self.last_box_head.num_classes}
            width = {"feature_dim": self.last_box_head.fc_cls.in_features}
            with fork_initialization_rng("synthesizer"):
                self.synthesizer = MODELS.build({**method["synthesizer"], **classes, **width})
            with fork_initialization_rng("outlier loss"):
                self.outlier_loss = MODELS.build({**method["outlier_loss"], **classes})

    @property
    def last_box_head(self) -> Any:
        """The box head whose features are modeled and whose logits are scored."""
        return self.bbox_head

    def register_inlier_observer(self, observer: Callable[[Inliers], None]) -> None:
        """Call `observer` with the foreground RoIs of each training step."""
        self._inlier_observers.append(observer)

    @property
    def has_inlier_observers(self) -> bool:
        return bool(self._inlier_observers)

    def regularise(self, inliers: Inliers, iteration: int) -> dict[str, Tensor]:
        for observer in self._inlier_observers:
            observer(inliers)
        if self.synthesizer is None:
            return {}
        features = inliers.features if self.fit_reaches_detector else inliers.features.detach()
        losses = self.synthesizer.observe(features, inliers.labels)
        if iteration >= self.start_iter:
            losses.update(self._compute_outlier_losses(inliers))
        return losses

    def _compute_outlier_losses(self, inliers: Inliers) -> dict[str, Tensor]:
        assert self.synthesizer is not None
        generator = create_step_generator("synthesis", inliers.features.device)
        sizes = count_rois_per_draw(inliers.counts, self.images_per_draw)
        parts = (inliers.features.detach(), inliers.labels, inliers.logits)
        total, energy_gaps = inliers.logits.new_zeros(()), []
        for features, labels, logits in zip(*(part.split(sizes) for part in parts), strict=True):
            if len(features) == 0:
                continue
            with torch.set_grad_enabled(self.loss_reaches_synthesizer and torch.is_grad_enabled()):
                outliers = self.synthesizer.synthesize(features, labels, generator)
            outlier_logits = self.last_box_head.fc_cls(outliers)
            total = total + self.outlier_loss(logits, outlier_logits)
            if len(outliers):
                energy_gaps.append(
                    (compute_energy(outlier_logits).mean() - compute_energy(logits).mean()).detach()
                )
        losses = {"loss_outlier": self.alpha * total / len(sizes)}
        if energy_gaps:
            losses.update(
                energy_gap=torch.stack(energy_gaps).mean(), **self.synthesizer.statistics()
            )
        return losses


def _find_unsupported_arguments(module_class: type, names: Iterable[str]) -> list[str]:
    """The names that no constructor in the MRO of `module_class` declares."""
    constructors = (vars(base).get("__init__") for base in module_class.__mro__)
    signatures = map(inspect.signature, filter(inspect.isfunction, constructors))
    return sorted(set(names) - {name for signature in signatures for name in signature.parameters})


def _check_recipe_applies(recipe: str, synthesizer_type: Any) -> None:
    is_name = isinstance(synthesizer_type, str)
    synthesizer_class = MODELS.get(synthesizer_type) if is_name else synthesizer_type
    arguments = RECIPES[recipe].get("synthesizer", {})
    if synthesizer_class and (names := _find_unsupported_arguments(synthesizer_class, arguments)):
        raise InputError(
            f"recipe={recipe!r} is a variant of FFS: it sets {', '.join(names)}, which "
            f"{synthesizer_class.__name__} does not accept. Use recipe='released'"
        )


def count_rois_per_draw(counts: list[int], images_per_draw: int) -> list[int]:
    """Sum per-image RoI counts over groups of images. A group corresponds to one GPU's batch."""
    starts = range(0, len(counts), images_per_draw)
    return [sum(counts[start : start + images_per_draw]) for start in starts]


def select_foreground(sampled: list[SamplingResult], features: Tensor, logits: Tensor) -> Inliers:
    counts = [len(image.pos_inds) for image in sampled]
    sizes = [len(image.pos_inds) + len(image.neg_inds) for image in sampled]

    def select_rows(values: Tensor) -> Tensor:
        # An image's foreground comes first, so no mask has to be read back from the device.
        images = zip(values.split(sizes), counts, strict=True)
        return torch.cat([image_values[:count] for image_values, count in images])

    labels = torch.cat([image.pos_gt_labels for image in sampled])
    return Inliers(select_rows(features), select_rows(logits), labels, counts)
