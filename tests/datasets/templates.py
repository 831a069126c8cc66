"""Datasets in any layout, from path templates. No two images have the same box."""

import json

from PIL import Image

from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.datasets.validation import validate_dataset
from tests.layouts import write

SIZE = 64
CLASSES = ("bolt", "hex nut")
NAMES = "\n".join(CLASSES)
YAML_NAMES = "names: [bolt, hex nut]\n"


def make_box(number):
    return CLASSES[number % 2], (number + 2, 8, number + 18, 40)


def format_voc(number):
    name, box = make_box(number)
    edges = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{edge}>{value}</{edge}>" for edge, value in edges)
    return (
        f"<annotation><object><name>{name}</name><bndbox>{corners}</bndbox></object></annotation>"
    )


def format_yolo(number):
    return f"{number % 2} {(number + 10) / SIZE} 0.375 0.25 0.5\n"


def format_kitti(number):
    name, box = make_box(number)
    return f"{name} 0 0 0 {' '.join(map(str, box))} 1.5 1.6 3.9 0 0 0 0\n"


def make_coco(file_names):
    """`file_names` maps each image's number to its stated path."""
    return {
        "images": [{"id": number, "file_name": name} for number, name in file_names.items()],
        "annotations": [
            {"image_id": number, "category_id": number % 2 + 1, "bbox": [number + 2, 8, 16, 32]}
            for number in file_names
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(CLASSES, 1)],
    }


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (SIZE, SIZE)).save(path)


def write_dataset(root, format_labels, image, labels, splits=("train", "val"), count=4):
    """Return the expected result of `read_boxes`. The splits have the same file names.

    Args:
        format_labels: a function above, or for COCO the template of a stated path.
        image, labels: templates with `{s}` for the split and `{n}` for the number in it.
    """
    expected = {}
    for split_index, split in enumerate(splits):
        expected[split], file_names = {}, {}
        for index in range(count):
            number, fields = split_index * count + index, {"s": split, "n": index}
            write_image(path := root / image.format(**fields))
            expected[split][path] = [make_box(number)]
            if callable(format_labels):
                write(root / labels.format(**fields), format_labels(number))
            else:
                file_names[number] = format_labels.format(**fields)
        if file_names:
            write(root / labels.format(s=split), make_coco(file_names))
    return expected


def read_split(path, split=None):
    return validate_dataset(Source(path, split).read())


def read_boxes(path):
    return {
        split: {
            image.path: [(name, box) for name, box, _ in image.annotations]
            for image in read_split(path, split).images
        }
        for split in Source(path, None).list_splits()
    }


def edit_json(file, edit):
    content = json.loads(file.read_text())
    edit(content)
    write(file, content)
