"""Which images serve tuning: a dataset that `tuning_substitutes` names, or else a fixed third."""

from contextlib import suppress
from functools import cache

from benchmarks.profile import Profile
from ffs_mmdet.datasets.sources import Source, locate_source
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.utils.errors import InputError


def resolve_tuning_source(profile: Profile, source: str) -> str:
    """Return the substitute of `source` if the data root has it, else `source`."""
    substitute = profile.tuning_substitutes.get(source)
    return substitute if substitute and _exists(locate_source(substitute)) else source


def list_divided_sources(profile: Profile) -> list[str]:
    """Return the sources that are partitioned into tuning and reported images."""
    return [
        source
        for source in profile.tuning_sources
        if resolve_tuning_source(profile, source) == source
    ]


@cache
def _exists(source: Source) -> bool:
    """A damaged dataset exists, so that the preflight reports it and no other images replace it."""
    # A reader may accept a split that it does not list.
    with suppress(InputError):
        source.read()
        return True
    try:
        splits = source.list_splits()
    except InputError:
        return source.path.exists()
    try:
        # This resolves a short split name, such as `val` for `val2017`.
        return not source.split or bool(choose_split(source.path, source.split, splits, (), ""))
    except InputError:
        return False
