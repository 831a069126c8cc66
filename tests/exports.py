"""One small dataset, as each labeling tool exports it."""

from tests.layouts import BBOX, BOX, HEIGHT, WIDTH, format_voc_xml, write, write_image

NAMES = ["no", "Überhol bus"]
TRAIN, VAL = range(8), range(8, 10)
ALL = range(10)


def format_yolo_line(index):
    x, y, width, height = BBOX
    fractions = ((x + width / 2) / WIDTH, (y + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT)
    return " ".join(map(str, (index % 2, *fractions))) + "\n"


def _write_yolo(images, labels, indices):
    for i in indices:
        write_image(images / f"{i}.png", i)
        write(labels / f"{i}.txt", format_yolo_line(i))


def write_ultralytics(root):
    for split, indices in (("train", TRAIN), ("val", VAL)):
        _write_yolo(root / "images" / split, root / "labels" / split, indices)
    names = "".join(f"  {i}: {name}\n" for i, name in enumerate(NAMES))
    paths = "path: C:\\data\\set\ntrain: images/train\nval: images/val\ntest:\n"
    write(root / "data.yaml", f"{paths}names:\n{names}")


def write_roboflow_yolo(root):
    for split, indices in (("train", TRAIN), ("valid", VAL)):
        _write_yolo(root / split / "images", root / split / "labels", indices)
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{paths}nc: 2\nnames: {NAMES}")


def write_yolo_validated_on_its_training_images(root):
    _write_yolo(root / "images", root / "labels", ALL)
    write(root / "set.yml", f"train: images\nval: images\nnames: {NAMES}")


def write_label_studio_yolo(root):
    _write_yolo(root / "images", root / "labels", ALL)
    write(root / "classes.txt", "\n".join(NAMES))
    write(root / "notes.json", {"categories": []})


def write_cvat_yolo(root):
    _write_yolo(root / "obj_train_data", root / "obj_train_data", ALL)
    write(root / "obj.names", "\n".join(NAMES))
    write(root / "train.txt", "".join(f"data/obj_train_data/{i}.png\n" for i in ALL))


def _write_coco(file, images, indices, prefix=""):
    ids = (7, 90)
    categories = [{"id": i, "name": n} for i, n in zip((0, *ids), ("all", *NAMES), strict=True)]
    entries = [
        {"id": i, "file_name": prefix + write_image(images / f"{i}.png", i).name} for i in indices
    ]
    boxes = [{"image_id": i, "category_id": ids[i % 2], "bbox": BBOX} for i in indices]
    write(file, {"categories": categories, "images": entries, "annotations": boxes})


def write_roboflow_coco(root):
    for split, indices in (("train", TRAIN), ("valid", VAL)):
        _write_coco(root / split / "_annotations.coco.json", root / split, indices)


def write_coco_with_custom_names(root):
    for split, indices in (("train", TRAIN), ("val", VAL)):
        _write_coco(root / f"{split}_labels.json", root / split, indices)


def write_yolo_with_keypoints(root):
    write_ultralytics(root)
    for file in root.glob("labels/*/*.txt"):
        write(file, f"{file.read_text().strip()} .9 .9 2 .1 .1 2")
    write(root / "data.yaml", f"kpt_shape: [2, 3]\nnames: {NAMES}")


def write_cvat_coco(root):
    _write_coco(root / "annotations/instances_default.json", root / "images/default", ALL)


def write_label_studio_coco(root):
    _write_coco(root / "result.json", root / "images", ALL, prefix="..\\upload\\3\\")


def _write_voc(images, labels, indices):
    for i in indices:
        write_image(images / f"{i}.png", i)
        write(labels / f"{i}.xml", format_voc_xml(NAMES[i % 2].upper() if i == 2 else NAMES[i % 2]))


def write_roboflow_voc(root):
    for split, indices in (("train", TRAIN), ("valid", VAL)):
        _write_voc(root / split, root / split, indices)


def write_labelimg_voc(root):
    _write_voc(root, root, ALL)


def write_cvat_voc(root):
    _write_voc(root / "JPEGImages", root / "Annotations", ALL)
    write(root / "ImageSets/Main/default.txt", "\n".join(map(str, ALL)))


def write_kitti(root):
    for i in ALL:
        write_image(root / f"training/image_2/{i}.png", i)
        values = f"0 0 0 {' '.join(map(str, BOX))} 1 1 1 1 1 1 0\n"
        write(
            root / f"training/label_2/{i}.txt",
            f"{NAMES[i % 2].split()[0]} {values}DontCare {values}",
        )
    write_image(root / "testing/image_2/0.png")


EXPORTS = [
    *(
        write_ultralytics,
        write_roboflow_yolo,
        write_yolo_validated_on_its_training_images,
        write_label_studio_yolo,
    ),
    *(write_cvat_yolo, write_roboflow_coco, write_cvat_coco, write_label_studio_coco),
    *(write_coco_with_custom_names, write_yolo_with_keypoints),
    *(write_roboflow_voc, write_labelimg_voc, write_cvat_voc, write_kitti),
]
