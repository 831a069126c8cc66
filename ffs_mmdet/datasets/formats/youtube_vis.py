"""YouTube-VIS 2021. Only its train set has public labels, so both splits come from it."""

from collections import defaultdict
from itertools import islice
from pathlib import Path

from ffs_mmdet.datasets.formats.coco import parse_coco_annotation
from ffs_mmdet.datasets.formats.common import read_head, read_json, report_read_errors
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.structures.datasets import Annotation, Dataset, ImageRecord

NAME = "YouTube-VIS"
LAYOUT = """\
  youtube_vis_2021/train/instances.json
  youtube_vis_2021/train/JPEGImages/0043f083b5/00000.jpg"""
TRAIN_FRACTION = 0.8


def recognises(path: Path) -> bool:
    # A user's COCO or VOC dataset can have the same names.
    file, frames = path / "train/instances.json", path / "train/JPEGImages"
    if not file.is_file():
        has_only_frames = list(islice(frames.parent.glob("[!.]*"), 2)) == [frames]
        return has_only_frames and any(frames.glob("*/"))
    return any(frames.glob("*/")) or '"videos"' in read_head(file)


def read(path: Path, split: str | None) -> Dataset:
    """The first 80% of the videos are `train` and the rest `val`, as in STUD."""
    file = path / "train/instances.json"
    split = choose_split(file, split, ("train", "val"), ("val",), LAYOUT)
    with report_read_errors(file, LAYOUT) as cursor:
        content = read_json(file)
        names = {category["id"]: category["name"] for category in content["categories"]}
        if not all(name and isinstance(name, str) for name in names.values()):
            raise ValueError("a category has no name")
        annotations: dict[tuple[int, int], list[Annotation]] = defaultdict(list)
        for track in cursor.track(content["annotations"]):
            if track["category_id"] not in names:
                raise ValueError(f"category_id {track['category_id']!r} is not in its categories")
            name, iscrowd = names[track["category_id"]], track.get("iscrowd")
            for frame, bbox in enumerate(track["bboxes"]):
                if bbox is not None:
                    annotation = parse_coco_annotation(name, bbox, iscrowd)
                    annotations[track["video_id"], frame].append(annotation)
        train_count = int(TRAIN_FRACTION * len(videos := content["videos"]))
        images = [
            ImageRecord(
                path / "train/JPEGImages" / file_name,
                tuple(annotations[video["id"], frame]),
                (int(video["width"]), int(video["height"])),
                video=str(video["id"]),
                frame=frame,
            )
            for video in (videos[:train_count] if split == "train" else videos[train_count:])
            for frame, file_name in enumerate(video["file_names"])
            if annotations[video["id"], frame]
        ]
    return Dataset(path.resolve().name, file, tuple(names.values()), images, split, LAYOUT)
