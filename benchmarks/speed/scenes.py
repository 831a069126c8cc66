"""Generated scenes of VOC's size, as the input of whole commands."""

import colorsys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ffs_mmdet.utils.files import write_json

WIDTH, HEIGHT, CLASS_COUNT, OBJECTS_PER_IMAGE = 500, 375, 10, 3

type Scene = tuple[Image.Image, list[dict[str, object]]]


def generate_scenes(count: int, seed: int) -> Iterator[Scene]:
    """Yield each image with its COCO annotations: ellipses, whose hue is their class."""
    rng, column_width = np.random.default_rng(seed), WIDTH // OBJECTS_PER_IMAGE
    for _ in range(count):
        image = Image.fromarray(rng.integers(110, size=(9, 12, 3), dtype=np.uint8))
        image = image.resize((WIDTH, HEIGHT))
        annotations: list[dict[str, object]] = []
        for column in range(OBJECTS_PER_IMAGE):
            label, (width, height) = (
                int(rng.integers(CLASS_COUNT)),
                rng.integers(80, 160, 2).tolist(),
            )
            left = column * column_width + int(rng.integers(column_width - width))
            top = int(rng.integers(HEIGHT - height))
            color = tuple(int(part) for part in colorsys.hsv_to_rgb(label / CLASS_COUNT, 1, 255))
            ImageDraw.Draw(image).ellipse((left, top, left + width, top + height), color)
            annotations.append({"category_id": label + 1, "bbox": [left, top, width, height]})
        yield image, annotations


def write_dataset(directory: Path, **image_counts: int) -> Path:
    """Write a COCO dataset, with one split per keyword."""
    categories = [{"id": label + 1, "name": f"hue{label}"} for label in range(CLASS_COUNT)]
    for seed, (split, count) in enumerate(image_counts.items()):
        (directory / split).mkdir(parents=True)
        images, annotations = [], list[dict[str, object]]()
        for index, (image, objects) in enumerate(generate_scenes(count, seed)):
            image.save(directory / split / (file_name := f"{index:04}.jpg"))
            images.append({"id": index, "file_name": file_name, "width": WIDTH, "height": HEIGHT})
            annotations += [
                {**annotation, "id": annotation_id, "image_id": index}
                for annotation_id, annotation in enumerate(objects, len(annotations) + 1)
            ]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write_json(directory / "annotations" / f"instances_{split}.json", content)
    return directory


def write_video(path: Path, frame_count: int) -> Path:
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=25)
        stream.width, stream.height = WIDTH, HEIGHT + 1
        for image, _ in generate_scenes(frame_count // 25, seed=0):
            for _ in range(25):
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path
