"""Tiny datasets in their publishers' layouts, written from each format's documentation."""

import json
import random

import numpy as np
from PIL import Image, ImageDraw
from safetensors.numpy import save_file

WIDTH, HEIGHT = 96, 64
BOX = (10, 8, 50, 40)
BBOX = [10, 8, 40, 32]


def write_image(path, shade=0):
    # Each shade has its own background, so that the images are no near-duplicates.
    pattern = Image.frombytes("RGB", (8, 8), random.Random(shade).randbytes(8 * 8 * 3))
    image = pattern.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)
    ImageDraw.Draw(image).rectangle(BOX, fill=(230, 200, 30 * shade % 255))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def format_voc_xml(name):
    def format_box(corners):
        edges = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        return "<bndbox>" + "".join(f"<{e}>{v}</{e}>" for e, v in edges) + "</bndbox>"

    part = f"<part><name>hand</name>{format_box((1, 1, 3, 3))}</part>"
    return (
        f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        f"<object><name>{name}</name><difficult>1</difficult>{part}{format_box(BOX)}</object>"
        "</annotation>"
    )


def write_voc(root):
    for year, splits in (("2007", ("trainval", "test")), ("2012", ("trainval",))):
        directory = root / f"VOCdevkit/VOC{year}"
        for split in splits:
            stems = [f"{split}{index}" for index in range(4)]
            write(directory / f"ImageSets/Main/{split}.txt", "\n".join(stems) + "\n")
            write(directory / f"ImageSets/Main/cat_{split}.txt", f"{stems[0]} -1\n")
            for index, stem in enumerate(stems):
                write_image(directory / f"JPEGImages/{stem}.jpg", index)
                write(
                    directory / f"Annotations/{stem}.xml",
                    format_voc_xml(("aeroplane", "cat")[index % 2]),
                )


def write_coco(root):
    """Images of a person, a pizza, a zebra, and of nothing."""
    categories = [
        {"id": 1, "name": "person"},
        {"id": 59, "name": "pizza"},
        {"id": 24, "name": "zebra"},
    ]
    for split in ("train2017", "val2017"):
        images = [
            {"id": i, "file_name": write_image(root / f"coco/{split}/{i}.jpg", i).name}
            for i in range(4)
        ]
        annotations = [
            {
                "id": i,
                "image_id": i,
                "category_id": category["id"],
                "bbox": BBOX,
                "iscrowd": int(i == 2),
            }
            for i, category in enumerate(categories)
        ]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write(root / f"coco/annotations/instances_{split}.json", content)


def write_open_images(root, names=("Eagle", "Canoe", "Woman", "Pizza", "Guitar", "Lamp", "Apple")):
    directory = root / "openimages"
    write(directory / "class-descriptions-boxable.csv", "".join(f"/m/{n},{n}\n" for n in names))
    rows = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf"]
    for index, name in enumerate(names):
        write_image(directory / f"validation/{name}.jpg", index)
        rows.append(f"{name},xclick,/m/{name},1,0.25,0.5,0.125,0.75,0,{int(name == 'Pizza')}")
    write(directory / "validation-annotations-bbox.csv", "\n".join(rows) + "\n")
    write(
        directory / "validation-annotations-human-imagelabels-boxable.csv",
        "ImageID,Source,LabelName,Confidence\nLamp,verification,/m/Woman,1\n"
        "Apple,verification,/m/Woman,0\n",
    )


def write_bdd100k_tracking(root):
    box2d = {"x1": 10, "y1": 8, "x2": 50, "y2": 40}
    for split in ("train", "val"):
        for video in ("a", "b"):
            frames = [
                {
                    "name": write_image(
                        root / f"bdd100k/images/track/{split}/{video}/{i}.jpg", i
                    ).name,
                    "videoName": video,
                    "frameIndex": i,
                    "labels": [
                        {
                            "id": "1",
                            "category": "car",
                            "attributes": {"crowd": False},
                            "box2d": box2d,
                        },
                        {"id": "2", "category": "trailer", "box2d": {**box2d, "x1": 40, "x2": 90}},
                    ],
                }
                for i in range(3)
            ]
            write(root / f"bdd100k/labels/box_track_20/{split}/{video}.json", frames)


def write_bdd100k_detection(root):
    """Per split: two images with a car and a traffic sign, and one without the `labels` key."""
    box2d = dict(zip(("x1", "y1", "x2", "y2"), BOX, strict=True))
    labels = [
        {"id": "0", "category": "car", "attributes": {"occluded": False}, "box2d": box2d},
        {"id": "1", "category": "traffic sign", "box2d": {**box2d, "x1": 60, "x2": 70}},
    ]
    for offset, split in ((0, "train"), (3, "val")):
        frames = [
            {"name": write_image(root / f"bdd100k/images/100k/{split}/{index}.jpg", index).name}
            for index in range(offset, offset + 3)
        ]
        for frame in frames[:2]:
            frame["labels"] = labels
        write(root / f"bdd100k/labels/det_20/det_{split}.json", frames)


def write_youtube_vis(root):
    directory, videos, tracks = root / "youtube_vis_2021/train", [], []
    for video in range(5):
        names = [f"v{video}/{frame:05}.jpg" for frame in range(3)]
        for index, name in enumerate(names):
            write_image(directory / "JPEGImages" / name, index)
        videos.append({"id": video, "width": WIDTH, "height": HEIGHT, "file_names": names})
        tracks.append({"video_id": video, "category_id": 17, "bboxes": [BBOX, None, BBOX]})
    categories = [{"id": 17, "name": "giant_panda"}]
    write(
        directory / "instances.json",
        {"videos": videos, "annotations": tracks, "categories": categories},
    )


def write_nuimages(root):
    names = ["vehicle.bus.rigid", "human.pedestrian.child", "movable_object.barrier", "animal"]
    directory = root / "nuimages"
    frames = [
        {"token": f"s{i}", "filename": f"samples/CAM_FRONT/{i}.jpg", "is_key_frame": i < len(names)}
        | {"width": WIDTH, "height": HEIGHT}
        for i in range(len(names) + 1)
    ]
    for index in range(len(names)):
        write_image(directory / frames[index]["filename"], index)
    write(directory / "v1.0-val/sample_data.json", frames)
    write(directory / "v1.0-val/category.json", [{"token": name, "name": name} for name in names])
    annotations = [
        {"sample_data_token": f"s{i}", "category_token": name, "bbox": BOX, "mask": None}
        for i, name in enumerate(names)
    ]
    write(directory / "v1.0-val/object_ann.json", annotations)


def write_kitti(root):
    for index, name in enumerate(["Car"] * 10 + ["Van", "Cyclist"]):
        write_image(root / f"kitti/training/image_2/{index:06}.png", index)
        label = f"{name} 0 0 0 {' '.join(map(str, BOX))} 1 1 1 0 0 0 0\n"
        write(root / f"kitti/training/label_2/{index:06}.txt", label)


def write_dinov2(directory, width=16, patch=42):
    """Hugging Face's files of a DINOv2 with one block."""
    config = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    write(directory / "config.json", {**config, "patch_size": patch})
    square, block = (width, width), "encoder.layer.0"
    layers = {f"{block}.attention.attention.{name}": square for name in ("query", "key", "value")}
    layers |= {
        f"{block}.attention.output.dense": square,
        f"{block}.mlp.fc1": (4 * width, width),
        f"{block}.mlp.fc2": (width, 4 * width),
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
    }
    rng, weights = np.random.default_rng(0), {}
    for name, shape in layers.items():
        weights[f"{name}.weight"] = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.bias"] = np.zeros(shape[0])
    for name in ("layernorm", f"{block}.norm1", f"{block}.norm2"):
        weights |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    weights |= {f"{block}.layer_scale{number}.lambda1": np.ones(width) for number in (1, 2)}
    weights["embeddings.cls_token"] = np.zeros((1, 1, width))
    weights["embeddings.position_embeddings"] = rng.normal(size=(1, 10, width)) / 10
    save_file(
        {k: v.astype(np.float32) for k, v in weights.items()}, directory / "model.safetensors"
    )
    return directory


def write_all(root):
    for writer in (
        write_voc,
        write_coco,
        write_open_images,
        write_bdd100k_tracking,
        write_youtube_vis,
        write_nuimages,
        write_kitti,
    ):
        writer(root)
    write_bdd100k_detection(root)
    return root
