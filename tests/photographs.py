"""Generated images with the texture of photographs, and datasets of their near-duplicates."""

import numpy as np
from PIL import Image

SIZE, MAX_SHIFT = 128, 4


def generate_photograph(seed):
    """Random colors at several scales."""
    rng = np.random.default_rng(seed)
    octaves = [
        Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8)).resize((SIZE, SIZE))
        for cells in (3, 6, 12)
    ]
    return Image.fromarray(np.mean(octaves, axis=0).astype(np.uint8))


def generate_frame(seed, frame_index):
    """A photograph, shifted by up to `MAX_SHIFT` pixels."""
    x, y = np.random.default_rng([seed, frame_index]).integers(0, MAX_SHIFT + 1, 2).tolist()
    return generate_photograph(seed).crop((x, y, x + SIZE - MAX_SHIFT, y + SIZE - MAX_SHIFT))


def write_yolo_dataset(root, classes=("object",), **splits):
    """Each split maps file stems to images. Every image gets one box of the first class."""
    for split, images in splits.items():
        for directory in ("images", "labels"):
            (root / directory / split).mkdir(parents=True)
        for stem, image in images.items():
            image.save(root / "images" / split / f"{stem}.jpg", quality=85)
            (root / "labels" / split / f"{stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    paths = "".join(f"{split}: images/{split}\n" for split in splits)
    (root / "data.yaml").write_text(f"{paths}names: {list(classes)}\n")
    return root


def generate_frames(photograph_count, frame_count):
    """Frames with sequential stems: `int(stem) // frame_count` is the photograph."""
    return {
        f"{index:06}": generate_frame(*divmod(index, frame_count))
        for index in range(photograph_count * frame_count)
    }
