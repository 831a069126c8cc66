"""Boxes in other detectors' formats, and tiny Hugging Face detectors with random weights."""

import json
from collections import defaultdict

import numpy as np

from ffs_mmdet.datasets.synthetic import IMAGE_SIZE, KNOWN

# The spelling and the order differ from the dataset's, which also lacks one class.
DETECTOR_CLASSES = ("Triangle", "zebra", "DISC", "square")


def simulate_detector(images, seed=0):
    """Return each object's box with noise, as a `(image, class name, bbox, confidence)` tuple."""
    rng = np.random.default_rng(seed)
    rows = []
    for image in images:
        for name, corners, _ in image.annotations:
            # Multiples of 1/4 are exact in every format.
            box = (corners + rng.integers(-8, 9, 4) / 4).clip(0, IMAGE_SIZE).tolist()
            bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
            name = name if name in KNOWN else KNOWN[0]
            rows.append((image, name, bbox, int(rng.integers(65, 128)) / 128))
    return rows


def write_json_boxes(rows, path):
    entries = [
        {
            "file_name": "/".join(image.path.parts[-3:]),
            "category": name,
            "bbox": bbox,
            "score": score,
        }
        for image, name, bbox, score in rows
    ]
    path.write_text(json.dumps(entries))
    return path


def write_coco_results(rows, path):
    entries = [
        {
            "image_id": image.image_id,
            "category_id": KNOWN.index(name) + 1,
            "bbox": bbox,
            "score": score,
        }
        for image, name, bbox, score in rows
    ]
    path.write_text(json.dumps(entries))
    return path


def write_yolo_files(rows, directory):
    lines = defaultdict(list)
    for image, name, (left, top, width, height), score in rows:
        box = np.array([left + width / 2, top + height / 2, width, height]) / IMAGE_SIZE
        lines[image.path.stem].append(" ".join(map(str, [KNOWN.index(name), *box, score])))
    (directory / "labels").mkdir(parents=True)
    for stem, image_lines in lines.items():
        (directory / f"labels/{stem}.txt").write_text("\n".join(image_lines) + "\n")
    return directory


WRITERS = {"json": write_json_boxes, "coco": write_coco_results, "yolo": write_yolo_files}


def write_huggingface_detector(directory, architecture="detr"):
    import torch
    import transformers

    settings = dict(
        id2label=dict(enumerate(DETECTOR_CLASSES)),
        num_queries=4 if architecture == "detr" else 24,
        d_model=64 if architecture == "deformable_detr" else 32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
    )
    backbone = dict(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic")
    size = {"height": IMAGE_SIZE, "width": IMAGE_SIZE}
    if architecture == "rt_detr":
        backbone_config = transformers.RTDetrResNetConfig(**backbone, out_indices=[2, 3, 4])
        settings |= dict(
            encoder_hidden_dim=32, encoder_in_channels=[8] * 3, decoder_in_channels=[32] * 3
        )
        processor = transformers.RTDetrImageProcessor(size=size)
    else:
        backbone_config = transformers.ResNetConfig(**backbone, out_indices=[2, 3, 4])
        is_detr = architecture == "detr"
        processor_name = "DetrImageProcessor" if is_detr else "DeformableDetrImageProcessor"
        processor = getattr(transformers, processor_name)(size=size)
    config = transformers.AutoConfig.for_model(
        architecture, backbone_config=backbone_config, **settings
    )
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        network = transformers.AutoModelForObjectDetection.from_config(config)
        # With the default initialization, all queries and images give nearly the same output.
        for parameter in network.parameters():
            if parameter.ndim == 2:
                parameter.normal_(0, parameter.shape[1] ** -0.5)
        for name, parameter in network.named_parameters():
            if name.endswith("bias") and ("class_embed" in name or "classifier" in name):
                parameter.zero_()
    network.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory
