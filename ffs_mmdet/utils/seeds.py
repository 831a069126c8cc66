"""Every random stream is a function of the run's seed, so resuming needs no stored RNG state."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """Return the 32-bit seed of the stream `parts`, such as (seed, "data", rank, iteration)."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())
