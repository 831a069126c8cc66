"""RoI features by area pooling, which is two matrix products and exact for boxes of any size.

R is the number of an image's RoIs, C the number of channels, and h x w the size of a map.
"""

from typing import NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ffs_mmdet.models.dinov2.neck import POINTS_PER_TOKEN, FeatureMaps

COARSE_GRID, FINE_GRID, SIMILARITY_GRID = 4, 6, 8
# Each window's side, relative to the box's.
_CONTEXT_SCALE, _SIMILARITY_SCALE, _CENTER_SCALE = 1.3, 1.6, 0.5
_MIN_BIN_SIZE = 0.01


class RoIFeatures(NamedTuple):
    spatial: Tensor  # (R, ...): grids of both neck maps, and of the similarity to the box's center
    semantic: Tensor  # (R, 2 * token_dim): the mean token of the box, and of its center


@MODELS.register_module()
class AreaRoIExtractor(nn.Module):
    def __init__(self, *, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size

    def forward(self, maps: FeatureMaps, boxes: list[Tensor]) -> RoIFeatures:
        """Pool each image's `boxes`, and concatenate the images' rows."""
        # Unlike indexing, this has a backward pass that allocates no zeros.
        images = zip(*(level.permute(0, 2, 3, 1).unbind() for level in maps), boxes, strict=True)
        features = [self._pool_image(*arguments) for arguments in images]
        return RoIFeatures(*map(torch.cat, zip(*features, strict=True)))

    def _pool_image(
        self, fine: Tensor, coarse: Tensor, tokens: Tensor, boxes: Tensor
    ) -> RoIFeatures:
        boxes = boxes / self.patch_size
        box_token, center_token = (
            pool_mean(tokens, scale_boxes(boxes, scale)) for scale in (1, _CENTER_SCALE)
        )
        # How far the center's features extend is a cue that does not depend on the class.
        similarity = (
            functional.normalize(center_token) @ functional.normalize(tokens, dim=2).flatten(0, 1).T
        )
        windows = scale_boxes(boxes, _SIMILARITY_SCALE)
        rows, columns = compute_bin_weights(windows, SIMILARITY_GRID, tokens.shape[:2])
        similarity_grid = rows @ similarity.unflatten(1, tokens.shape[:2]) @ columns.mT
        windows = scale_boxes(boxes, _CONTEXT_SCALE)
        grids = (
            pool_grid(coarse, windows, COARSE_GRID),
            pool_grid(fine, windows * POINTS_PER_TOKEN, FINE_GRID),
            # The factor brings these few values to the weight of the many others.
            8 * (similarity_grid - 0.5),
        )
        means = [functional.layer_norm(mean, mean.shape[1:]) for mean in (box_token, center_token)]
        return RoIFeatures(torch.cat([grid.flatten(1) for grid in grids], 1), torch.cat(means, 1))


def scale_boxes(boxes: Tensor, scale: float) -> Tensor:
    margins = (boxes[:, 2:] - boxes[:, :2]) * (scale - 1) / 2
    return boxes + torch.cat([-margins, margins], dim=1)


def pool_grid(features: Tensor, boxes: Tensor, grid_size: int) -> Tensor:
    """(h, w, C) -> (R, grid_size, grid_size, C). `boxes` are in cells of the map."""
    rows, columns = compute_bin_weights(boxes, grid_size, features.shape[:2])
    strips = (rows.flatten(0, 1) @ features.flatten(1)).view(*rows.shape[:2], *features.shape[1:])
    return columns[:, None] @ strips


def pool_mean(features: Tensor, boxes: Tensor) -> Tensor:
    """`pool_grid` with one bin, as (R, C), without its intermediate of R x w x C values."""
    rows, columns = compute_bin_weights(boxes, 1, features.shape[:2])
    return (rows.mT * columns).flatten(1) @ features.flatten(0, 1)


def compute_bin_weights(boxes: Tensor, grid_size: int, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """Return the weights of the rows (R, grid_size, h) and of the columns (R, grid_size, w).

    A bin's value is the mean over its area of the bilinear interpolant, which is 0 outside the map.
    """
    steps = torch.arange(grid_size + 1, device=boxes.device)
    weights = []
    for start, end, cell_count in zip(boxes.T[[1, 0]], boxes.T[[3, 2]], shape, strict=True):
        bin_sizes = ((end - start) / grid_size).clamp(min=_MIN_BIN_SIZE)[:, None]
        centers = torch.arange(cell_count, device=boxes.device) + 0.5
        offsets = ((start[:, None] + bin_sizes * steps)[..., None] - centers).clamp(-1, 1)
        # The antiderivative of the interpolation kernel max(0, 1 - |x|).
        integrals = offsets - offsets * offsets.abs() / 2
        weights.append(integrals.diff(dim=1) / bin_sizes[..., None])
    return weights[0], weights[1]
