"""Which file and directory names denote a split."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ffs_mmdet.datasets.validation import make_layout_error

_SPLIT_WORD = re.compile(
    r"(?<![a-z])"
    r"(?:(?P<train>train(?:ing|val)?\d*)|(?P<val>(?:val(?:id|idation)?|eval)\d*)"
    r"|(?P<test>test(?:ing)?\d*))"
    r"(?:set|data|images?|labels?)?(?![a-z])",
    re.IGNORECASE,
)


def find_split_kinds(text: str) -> frozenset[str]:
    """Return which of "train", "val" and "test" occur in `text` as a word, in any spelling."""
    return frozenset(str(match.lastgroup) for match in _SPLIT_WORD.finditer(text))


def find_split_name(path_parts: Iterable[str]) -> str | None:
    """Return the first split word, such as "valid" for the directory `obj_valid_data`."""
    match = _SPLIT_WORD.search("/".join(path_parts))
    return match[str(match.lastgroup)] if match else None


def is_split_name(name: str) -> bool:
    return _SPLIT_WORD.fullmatch(name) is not None


def choose_split(
    path: Path,
    requested_split: str | None,
    available_splits: Collection[str],
    default_splits: Sequence[str],
    layout: str,
) -> str:
    """Return `requested_split`, else the first available default, else the only split."""
    if not available_splits:
        raise make_layout_error(path, "has no annotations", layout)
    for name in [requested_split] if requested_split else default_splits:
        # "val" also stands for "val2017", "Validation" and "custom_val".
        matches = (
            [split for split in available_splits if split == name]
            or [split for split in available_splits if split.lower().startswith(name)]
            or [split for split in available_splits if find_split_kinds(split) == {name}]
        )
        if len(matches) == 1:
            return matches[0]
    if not requested_split and len(available_splits) == 1:
        return next(iter(available_splits))
    cause = f"has no split {requested_split!r}" if requested_split else "has several splits"
    choices = ", ".join(f":{split}" for split in sorted(available_splits))
    raise make_layout_error(path, f"{cause}; add one of {choices}", layout)
