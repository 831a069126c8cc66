"""The limit between isolated flaws, which are reported, and systematic ones, which are errors."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ffs_mmdet.structures.datasets import Flaw, FlawAction, ImageRecord
from ffs_mmdet.utils.errors import InputError

MAX_FLAWED_FRACTION = 0.1
# A small split may have this many flaws in spite of the fraction, up to half of its size.
TOLERATED_FLAW_COUNT = 2
_MAX_LISTED_FLAWS = 5


def format_flaw(flaw: Flaw) -> str:
    return f"{flaw.file}{f', row {flaw.row}' if flaw.row else ''}: {flaw.cause}"


def check_flaw_count(origin: Path, flaws: Sequence[Flaw], images: Sequence[ImageRecord]) -> None:
    """Raise InputError if too many images or boxes were lost. `images` are the remaining ones."""
    box_count = sum(len(image.annotations) for image in images)
    for unit, remaining_count, skipped, guessed in (
        ("images", len(images), FlawAction.IMAGE_SKIPPED, FlawAction.NO_BOXES_ASSUMED),
        ("boxes", box_count, FlawAction.BOX_SKIPPED, FlawAction.BOX_CHANGED),
    ):
        losses = [flaw for flaw in flaws if flaw.action in (skipped, guessed)]
        total = remaining_count + sum(flaw.action is skipped for flaw in losses)
        if len(losses) > max(MAX_FLAWED_FRACTION * total, min(TOLERATED_FLAW_COUNT, total // 2)):
            listing = "".join(f"\n  {format_flaw(flaw)}" for flaw in losses[:_MAX_LISTED_FLAWS])
            raise InputError(
                f"{origin}: {len(losses)} of {total} {unit} are flawed, and the limit is "
                f"{MAX_FLAWED_FRACTION:.0%}. The first:{listing}"
            )


def check_class_numbering(
    file: Path, used_ids: Collection[object], declared_ids: Collection[object]
) -> None:
    """Raise InputError if the ids are off by one: then few are unknown, but all are wrong."""
    if numbers := [number for number in declared_ids if isinstance(number, int)]:
        first, last = min(numbers), max(numbers)
        for unknown_id, unused_id in ((last + 1, first), (first - 1, last)):
            if unknown_id in used_ids and unused_id not in used_ids:
                raise InputError(
                    f"{file}: declares the classes {first} to {last}, but the labels use "
                    f"{unknown_id} and never {unused_id}, so their numbering is off by one"
                )
