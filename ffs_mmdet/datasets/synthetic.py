"""Scenes and clips of known and unknown shapes, drawn on first use, for the `demo` profile.

`@scenes` is laid out as COCO and `@clips` as YouTube-VIS, so that the real readers read them.
`@unknown-shapes` holds their outliers, and `@mixed-shapes` both kinds.
"""

import colorsys
import hashlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from PIL import Image, ImageDraw
from platformdirs import user_cache_path

from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically, write_json

IMAGE_SIZE = 64
KNOWN = ("disc", "square", "triangle")
UNKNOWN = ("cross", "star", "ring")
# Each known class has a typical hue; unknown shapes have any.
_HUES = {"disc": 0.0, "square": 0.33, "triangle": 0.62}
_CATEGORIES = [{"id": i, "name": name} for i, name in enumerate(KNOWN + UNKNOWN, 1)]
_ARM = ((-0.35, -1.0), (0.35, -1.0), (0.35, -0.35))
_OUTLINES = {
    "square": [(-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0)],
    "triangle": [(0.0, -1.0), (1.0, 1.0), (-1.0, 1.0)],
    "cross": [
        (x * cos - y * sin, x * sin + y * cos)
        for cos, sin in ((1, 0), (0, 1), (-1, 0), (0, -1))
        for x, y in _ARM
    ],
    "star": [
        (distance * math.sin(i * math.pi / 4), distance * math.cos(i * math.pi / 4))
        for i, distance in enumerate((1.0, 0.45) * 4)
    ],
}


@dataclass(frozen=True)
class _Shape:
    name: str
    x: int
    y: int
    radius: int
    color: tuple[int, ...]

    @property
    def bbox(self) -> list[int]:
        return [self.x - self.radius, self.y - self.radius, *[2 * self.radius + 1] * 2]

    @property
    def category_id(self) -> int:
        return (KNOWN + UNKNOWN).index(self.name) + 1


def ensure_generated(name: str) -> Path:
    """Return the dataset's directory in the user's cache, generating it if it is missing."""
    if name not in _WRITERS:
        raise InputError(f"no generated dataset @{name}; choose from @{', @'.join(_WRITERS)}")
    source_digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    directory = user_cache_path("ffs_mmdet", ensure_exists=True) / source_digest / name
    if not directory.exists():
        with FileLock(directory.parent.with_suffix(".lock")):
            if not directory.exists():
                with write_atomically(directory) as temporary_path:
                    _WRITERS[name](temporary_path)
    return directory


def _sample_shapes(names: tuple[str, ...], rng: random.Random) -> list[_Shape]:
    shapes: list[_Shape] = []
    for _ in range(4):
        name, radius = rng.choice(names), rng.randint(8, 14)
        x, y = (rng.randint(radius, IMAGE_SIZE - radius - 1) for _ in "xy")
        hue = _HUES.get(name, rng.random()) + rng.uniform(-0.12, 0.12)
        rgb = colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.5, 1), rng.uniform(0.7, 1))
        if all(max(abs(x - other.x), abs(y - other.y)) > radius + other.radius for other in shapes):
            shapes.append(_Shape(name, x, y, radius, tuple(int(255 * part) for part in rgb)))
    return shapes


def _draw_scene(shapes: list[_Shape], path: Path, rng: random.Random) -> None:
    noise = bytes(20 + value % 70 for value in rng.randbytes(8 * 8 * 3))
    image = Image.frombytes("RGB", (8, 8), noise).resize(
        (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR
    )
    canvas = ImageDraw.Draw(image)
    for shape in shapes:
        x, y, r = shape.x, shape.y, shape.radius
        if shape.name in _OUTLINES:
            corners = [(round(x + r * dx), round(y + r * dy)) for dx, dy in _OUTLINES[shape.name]]
            canvas.polygon(corners, fill=shape.color)
        else:
            width = r // 3 if shape.name == "ring" else r + 1
            fill = None if shape.name == "ring" else shape.color
            canvas.ellipse((x - r, y - r, x + r, y + r), fill, shape.color, width)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=0)


def _write_coco(directory: Path, split: str, count: int, names: tuple[str, ...]) -> None:
    rng = random.Random(f"{split} {names}")
    images = []
    annotations: list[dict[str, object]] = []
    for index in range(count):
        shapes = _sample_shapes(names, rng)
        _draw_scene(shapes, directory / split / f"{index:04}.png", rng)
        images.append(
            {"id": index, "file_name": f"{index:04}.png", "width": IMAGE_SIZE, "height": IMAGE_SIZE}
        )
        annotations += [
            {
                "id": annotation_id,
                "area": shape.bbox[2] ** 2,
                "image_id": index,
                "category_id": shape.category_id,
                "bbox": shape.bbox,
                "iscrowd": 0,
            }
            for annotation_id, shape in enumerate(shapes, len(annotations) + 1)
        ]
    content = {"images": images, "annotations": annotations, "categories": _CATEGORIES}
    write_json(directory / "annotations" / f"instances_{split}.json", content)


def _write_scenes(directory: Path) -> None:
    _write_coco(directory, "train", 512, KNOWN)
    _write_coco(directory, "val", 128, KNOWN)


def _write_unknown_shapes(directory: Path) -> None:
    _write_coco(directory, "val", 128, UNKNOWN)


def _write_mixed_shapes(directory: Path) -> None:
    _write_coco(directory, "val", 128, KNOWN + UNKNOWN)


def _write_clips(directory: Path, video_count: int = 80, frame_count: int = 8) -> None:
    rng = random.Random("clips")
    videos, annotations = [], []
    for video in range(video_count):
        tracks = [_move_shape(shape, frame_count, rng) for shape in _sample_shapes(KNOWN, rng)]
        names = [f"{video:03}/{frame:02}.png" for frame in range(frame_count)]
        for frame, name in enumerate(names):
            _draw_scene(
                [track[frame] for track in tracks], directory / "train/JPEGImages" / name, rng
            )
        videos.append({"id": video, "width": IMAGE_SIZE, "height": IMAGE_SIZE, "file_names": names})
        annotations += [
            {
                "video_id": video,
                "category_id": track[0].category_id,
                "bboxes": [shape.bbox for shape in track],
            }
            for track in tracks
        ]
    content = {"videos": videos, "annotations": annotations, "categories": _CATEGORIES}
    write_json(directory / "train/instances.json", content)


def _move_shape(shape: _Shape, frame_count: int, rng: random.Random) -> list[_Shape]:
    def compute_positions(start: int, speed: float) -> list[int]:
        positions = (round(start + speed * frame) for frame in range(frame_count))
        return [
            min(max(position, shape.radius), IMAGE_SIZE - shape.radius - 1)
            for position in positions
        ]

    xs, ys = (
        compute_positions(shape.x, rng.uniform(-1.5, 1.5)),
        compute_positions(shape.y, rng.uniform(-1.5, 1.5)),
    )
    return [replace(shape, x=x, y=y) for x, y in zip(xs, ys, strict=True)]


_WRITERS: dict[str, Callable[[Path], None]] = {
    "scenes": _write_scenes,
    "unknown-shapes": _write_unknown_shapes,
    "mixed-shapes": _write_mixed_shapes,
    "clips": _write_clips,
}
