"""MMDetection's DINO, at any width."""

from mmdet.models.detectors import DINO
from mmdet.models.layers import MLP
from mmdet.registry import MODELS
from torch import Tensor

# The decoder encodes each of a box's four coordinates in 128 values, whatever `embed_dims` is.
_BOX_ENCODING_DIM = 4 * 128


@MODELS.register_module()
class AnyWidthDINO(DINO):
    """At the stock width of 256 its parameters are identical to DINO's."""

    def _init_layers(self) -> None:
        super()._init_layers()
        self.decoder.ref_point_head = MLP(_BOX_ENCODING_DIM, self.embed_dims, self.embed_dims, 2)

    def gen_encoder_output_proposals(
        self, memory: Tensor, mask: Tensor, shapes: Tensor
    ) -> tuple[Tensor, Tensor]:
        # With a tensor, each use of a level's size would force a host-device synchronization.
        return super().gen_encoder_output_proposals(memory, mask, shapes.tolist())
