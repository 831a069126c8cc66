import json

from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.formats import coco
from tests import layouts


def test_coco_ood_is_read_by_its_full_name_alone(tmp_path):
    layouts.write_coco(tmp_path)
    content = {
        "images": [{"id": 7, "file_name": "1.jpg"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 81, "bbox": layouts.BBOX}],
        "categories": [{"id": 81, "name": "unknow object"}],
    }
    (tmp_path / "coco/annotations/instances_val2017_coco_ood.json").write_text(json.dumps(content))
    (image,) = splits.read_mixed_set(f"{tmp_path}/coco:val2017_coco_ood", ["person"]).images
    assert image.path == tmp_path / "coco/val2017/1.jpg"
    assert [(name, crowd) for name, _, crowd in image.annotations] == [("unknow object", False)]
    assert coco.list_splits(tmp_path / "coco") == ["train2017", "val2017"]
