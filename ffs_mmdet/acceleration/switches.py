"""The `speedups` key of a config."""

from collections.abc import Mapping

from ffs_mmdet.utils.errors import InputError

SPEEDUPS = (
    "keep_freed_memory",
    "channels_last",
    "fused_convolutions",
    "in_place_pyramid",
    "onednn_linear",
    "mixed_precision",
    "roi_align",
    "sparse_rpn",
    "fast_proposals",
    "whole_batch",
    "triton_kernels",
    "cuda_graphs",
    "batched_inference",
    "fused_optimizer",
)
# These are off unless a config names them, until they have been measured faster on a GPU.
OPT_IN_SPEEDUPS = ("triton_kernels", "cuda_graphs")
type Switches = Mapping[str, bool] | bool | None


def resolve_speedups(switches: Switches) -> list[str]:
    """Return the names that a config's `speedups` enables."""
    if not isinstance(switches, Mapping):
        switches = {"default": switches is not False}
    if unknown_names := set(switches) - {*SPEEDUPS, "default"}:
        raise InputError(f"no speed-up {min(unknown_names)!r}; choose from {', '.join(SPEEDUPS)}")
    default = switches.get("default", True)
    return [
        name for name in SPEEDUPS if switches.get(name, default and name not in OPT_IN_SPEEDUPS)
    ]
