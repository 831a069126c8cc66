"""The rule that pairs labels with images, in every format.

A label refers to an image by name. If several images have that name, it refers to the one whose
directory is most similar to the label's. If several labels refer to one image, the most similar
one gets it.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ffs_mmdet.datasets.split_names import find_split_kinds

LABEL_WORD = re.compile(r"label(s|ed)?|annot(ation)?s?|(?<![a-z])(anns?|xmls?)(?![a-z])", re.I)
_IMAGE_WORD = re.compile(r"(jpeg)?images?|imgs?|^data$", re.I)
# Replaces both kinds of word, so that `label_2` equals `image_2`.
_PLACEHOLDER = "*"
# Comparing all pairs of directories would be quadratic in a dataset with one per video.
_MAX_COMPARED_DIRECTORIES = 32

type Similarity = tuple[int, ...]


class Reference(NamedTuple):
    directory: str  # of the label file, followed by the directory that it states, if any
    name: str  # of the image, with or without its suffix


class Match(NamedTuple):
    images: Sequence[Path] = ()  # several if the reference is ambiguous
    is_outranked: bool = False  # the image exists, but belongs to another reference


class _Directory(NamedTuple):
    parts: tuple[str, ...]
    words: frozenset[str]
    split_kinds: frozenset[str]
    has_label_word: bool


def make_reference(directory: Path, stated_path: str) -> Reference:
    """Return the reference of a path that a file in `directory` states, in any system's syntax."""
    *parts, name = stated_path.replace("\\", "/").split("/")
    subdirectories = (part for part in parts if part not in ("", ".", ".."))
    return Reference("/".join((str(directory), *subdirectories)), name)


def normalize_file_name(name: str) -> str:
    """Ignore case and Unicode composition, as Windows and macOS do."""
    return unicodedata.normalize("NFC", name).casefold()


def find_common_prefix(paths: Sequence[Sequence[str]]) -> list[str]:
    """Return the leading parts that all `paths` share."""
    columns = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in columns]


class ImageFinder:
    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self._root = root
        self._images: dict[str, dict[str, tuple[Path, ...]]] = defaultdict(dict)
        self._directories_by_name: dict[str, list[str]] = {}
        for image in images:
            directory, file_name = os.path.split(image)
            images_by_name, full_name = self._images[directory], normalize_file_name(file_name)
            for name in (full_name, full_name.rpartition(".")[0]):
                if name not in images_by_name:
                    self._directories_by_name.setdefault(name, []).append(directory)
                images_by_name[name] = (*images_by_name.get(name, ()), image)
        self._descriptions = {directory: self._describe(directory) for directory in self._images}
        self._directories_by_part: dict[str, list[str]] = defaultdict(list)
        for directory, description in self._descriptions.items():
            for part in set(description.parts):
                self._directories_by_part[part].append(directory)

    def has_image(self, name: str) -> bool:
        return normalize_file_name(name) in self._directories_by_name

    def match_references(self, references: Sequence[Reference], hint: str = "") -> list[Match]:
        """Return one match per reference. `hint` is the name of the file that lists them all."""
        names = [normalize_file_name(reference.name) for reference in references]
        names_by_directory: dict[str, set[str]] = defaultdict(set)
        for reference, name in zip(references, names, strict=True):
            if name in self._directories_by_name:
                names_by_directory[reference.directory].add(name)
        candidates_by_directory = {
            directory: self._find_candidates(self._describe(directory, hint), directory_names)
            for directory, directory_names in names_by_directory.items()
        }
        candidates: list[tuple[Similarity, Sequence[Path]]] = []
        best_similarities: dict[Path, Similarity] = {}
        for (directory, stated_name), name in zip(references, names, strict=True):
            similarity, images = candidates_by_directory.get(directory, {}).get(name, ((), ()))
            if len(images) > 1:
                exact = tuple(image for image in images if stated_name in (image.name, image.stem))
                images = exact or images
            candidates.append((similarity, images))
            if len(images) == 1 and similarity > best_similarities.get(images[0], ()):
                best_similarities[images[0]] = similarity
        return [
            Match(is_outranked=True)
            if len(images) == 1 and similarity < best_similarities[images[0]]
            else Match(images)
            for similarity, images in candidates
        ]

    def _find_candidates(
        self, origin: _Directory, names: Set[str]
    ) -> dict[str, tuple[Similarity, tuple[Path, ...]]]:
        """Return, for each of one directory's `names`, the images in the most similar directory."""
        candidates: dict[str, tuple[Similarity, tuple[Path, ...]]] = {}
        ranking = [
            (_compute_similarity(origin, self._descriptions[directory]), directory)
            for directory in self._find_directories(origin, names)
        ]
        for similarity, directory in sorted(ranking, reverse=True):
            images = self._images[directory]
            present_names = images.keys() & names
            taken_names = {
                name
                for name in present_names
                if name in candidates and candidates[name][0] > similarity
            }
            # A directory that mostly repeats the names of a better one holds other images, such as
            # masks or another split. It is no substitute for an image that is missing there.
            if 2 * len(taken_names) < len(present_names):
                for name in present_names - taken_names:
                    tied_images = candidates[name][1] if name in candidates else ()
                    candidates[name] = similarity, tied_images + images[name]
        return candidates

    def _find_directories(self, origin: _Directory, names: Set[str]) -> Set[str]:
        """Return the directories worth ranking, all of which have one of `names`."""
        if len(self._directories_by_name[min(names)]) > _MAX_COMPARED_DIRECTORIES:
            related = (self._directories_by_part.get(part, []) for part in origin.parts)
            for directories in sorted(related, key=len):
                if result := {d for d in directories if not names.isdisjoint(self._images[d])}:
                    return result
        return {directory for name in names for directory in self._directories_by_name[name]}

    def _describe(self, directory: str, hint: str = "") -> _Directory:
        path = os.path.relpath(directory or ".", self._root).casefold()
        parts = tuple(
            _IMAGE_WORD.sub(_PLACEHOLDER, LABEL_WORD.sub(_PLACEHOLDER, part))
            for part in path.split("/")
            if part != "."
        )
        words = re.findall(r"[^\W\d_]+|\d+", " ".join((*parts, hint.casefold())))
        split_kinds = find_split_kinds(f"{path} {hint}")
        return _Directory(parts, frozenset(words), split_kinds, bool(LABEL_WORD.search(path)))


def _compute_similarity(labels: _Directory, images: _Directory) -> Similarity:
    """Return criteria in the order of their importance, each higher for a better match."""
    prefix = find_common_prefix([labels.parts, images.parts])
    suffix = find_common_prefix([labels.parts[::-1], images.parts[::-1]])
    return (
        len(labels.split_kinds & images.split_kinds) - len(labels.split_kinds ^ images.split_kinds),
        (Counter(labels.parts) & Counter(images.parts)).total(),
        len(prefix) + len(suffix),
        len(labels.words & images.words),
        -len(labels.words ^ images.words),
        -abs(len(labels.parts) - len(images.parts)),
        labels.has_label_word,
    )


def describe_mismatch(match: Match, name: str) -> str:
    """Return the cause of a flaw, for a match that does not have exactly one image."""
    if match.images:
        return f"the image {name} may be {match.images[0]} or {match.images[1]}"
    return f"the image {name} is missing"
