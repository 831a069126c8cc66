"""PASCAL VOC. As in the paper, "difficult" objects count and coordinates are taken as written."""

import re
from pathlib import Path
from xml.etree import ElementTree

from ffs_mmdet.datasets.file_index import FileIndex, index_directory
from ffs_mmdet.datasets.flaws import check_flaw_count
from ffs_mmdet.datasets.formats import label_files
from ffs_mmdet.datasets.formats.common import (
    MAX_MARKUP_BYTES,
    READ_ERRORS,
    RowCursor,
    order_corners,
    read_bytes,
)
from ffs_mmdet.datasets.pairing import make_reference
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation
from ffs_mmdet.structures.datasets import Annotation, Dataset, Flaw, FlawAction, ImageSize

NAME = "VOC"
LAYOUT = """\
  VOCdevkit/VOC2007/Annotations/000005.xml
  VOCdevkit/VOC2007/ImageSets/Main/{train,val,trainval,test}.txt  (optional)
  VOCdevkit/VOC2007/JPEGImages/000005.jpg"""
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_OFFICIAL_DIRECTORY = "VOC20[0-9][0-9]"
_LEGACY_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf)([\w.-]+)""", re.IGNORECASE)


def recognises(path: Path) -> bool:
    return bool(label_files.find_label_directories(_index_dataset(path), _FORMAT))


def count_labels(path: Path) -> dict[Path, int]:
    return label_files.count_label_files(_index_dataset(path), _FORMAT)


def list_splits(path: Path) -> list[str]:
    return list(label_files.find_splits(_index_dataset(path), _FORMAT))


def read(path: Path, split: str | None) -> Dataset:
    index = _index_dataset(path)
    splits = label_files.find_splits(index, _FORMAT)
    split = choose_split(path, split, splits, ("test", "val"), LAYOUT)
    root, origin = index.root.resolve(), splits[split].origin
    # Published results count every box of the official files.
    is_official = root.match(_OFFICIAL_DIRECTORY)
    images, flaws = label_files.read_split(
        index, _FORMAT, splits[split], _parse_labels, keep_duplicates=is_official
    )
    check_flaw_count(origin, flaws, images)
    classes = label_files.collect_class_names(images)
    return Dataset(root.name, origin, classes, images, split, LAYOUT, flaws=flaws)


def _index_dataset(path: Path) -> FileIndex:
    # Of VOCdevkit's years, 2007 has the test set that papers evaluate on.
    years = (year for year in path.glob(_OFFICIAL_DIRECTORY) if (year / "Annotations").is_dir())
    return index_directory(min(years, default=path))


def _parse_xml(file: Path) -> ElementTree.Element:
    content = read_bytes(file, MAX_MARKUP_BYTES)
    # Expat refuses a declared multibyte encoding, such as GBK.
    declaration = _LEGACY_ENCODING.match(content)
    root = ElementTree.fromstring(
        content.decode(declaration[1].decode()) if declaration else content
    )
    if root.tag != "annotation":
        raise ValueError(f"its root is <{root.tag}>, not <annotation>")
    return root


def _read_image_name(file: Path) -> str:
    try:
        return make_reference(file.parent, _get_text(_parse_xml(file), "filename")).name
    except READ_ERRORS:
        return ""


def _parse_labels(
    file: Path, image: Path, cursor: RowCursor, flaws: list[Flaw]
) -> tuple[dict[int, Annotation], ImageSize | None]:
    root = _parse_xml(file)
    annotations = {}
    for row, node in enumerate(cursor.track(root.iter("object")), 1):
        # Direct children only: a person's <part> has a name and a box too.
        if (box := node.find("bndbox")) is None or len(node.findall("bndbox")) > 1:
            raise ValueError("an <object> must have one <bndbox>")
        corners, is_swapped = order_corners([_get_text(box, edge) for edge in _EDGES])
        annotations[row] = make_annotation(_get_text(node, "name"), corners)
        if is_swapped:
            flaws.append(Flaw(file, row, "a maximum is below its minimum", FlawAction.BOX_CHANGED))
    return annotations, _parse_size(root)


def _parse_size(root: ElementTree.Element) -> ImageSize | None:
    """Return None for the zeros and placeholders that converters write."""
    try:
        width = int(float(root.findtext("size/width") or 0))
        height = int(float(root.findtext("size/height") or 0))
    except ValueError, OverflowError:
        return None
    return (width, height) if width > 0 and height > 0 else None


def _get_text(node: ElementTree.Element, tag: str) -> str:
    if text := (node.findtext(tag) or "").strip():
        return text
    raise ValueError(f"an <{node.tag}> has no <{tag}>")


_FORMAT = label_files.LabelFormat(
    LAYOUT,
    ".xml",
    # The root element. CVAT's own format has <annotations>.
    lambda head: re.match(r"(?s)(<\?.*?\?>|<!.*?>|\s)*+<annotation[\s>/]", head) is not None,
    read_image_name=_read_image_name,
)
