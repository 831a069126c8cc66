"""The current iteration and its random streams, from MMEngine's `MessageHub`."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.dist import get_rank
from mmengine.logging import MessageHub

from ffs_mmdet.utils.seeds import derive_seed


def get_current_iteration() -> int:
    return MessageHub.get_current_instance().get_info("iter") or 0


def create_step_generator(stream: str, device: torch.device) -> torch.Generator:
    """Return a generator seeded by the run's seed, `stream`, the rank and the iteration."""
    seed = MessageHub.get_current_instance().get_info("seed") or 0
    seed = derive_seed(seed, stream, get_rank(), get_current_iteration())
    return torch.Generator(device).manual_seed(seed)


@contextmanager
def fork_initialization_rng(stream: str) -> Iterator[None]:
    """Fork the global RNG, so that extra modules do not change the detector's initial weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(torch.initial_seed(), stream))
        yield
