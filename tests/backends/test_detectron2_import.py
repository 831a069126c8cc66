import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

import ffs_mmdet.plugin  # noqa: F401
from ffs_mmdet.api import import_checkpoint
from ffs_mmdet.backends.mmdetection.detectron2_import import build_layer_name_map
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError


def test_bdd_import_keeps_ten_outputs_and_drops_the_flow(tmp_path):
    """tests/external checks the names and the boxes against Detectron2 itself."""
    init_default_scope("mmdet")
    config = load_packaged_config("regnetx_bdd").model
    config.roi_head.bbox_head.num_classes = 10
    expected = MODELS.build(config).state_dict()
    resnet_markers = ("bottom_up.res", "stem.conv1")
    source_weights = {
        f"{source_name}.{parameter_name}": expected[f"{target_name}.{parameter_name}"]
        for source_name, target_name in build_layer_name_map().items()
        for parameter_name in ("weight", "bias", "running_mean", "running_var")
        if f"{target_name}.{parameter_name}" in expected
        and not any(marker in source_name for marker in resnet_markers)
    }
    source_weights["roi_heads.flow_model.0.weight"] = torch.ones(1)
    torch.save({"model": source_weights, "iteration": 5}, tmp_path / "final.pth")
    import_checkpoint(tmp_path / "final.pth", tmp_path / "model")
    model = read_model(tmp_path / "model")
    assert model.classes[7:] == ("bicycle", "traffic light", "traffic sign")
    actual = MMDetectionModel(model).build_detector(speedups=False).state_dict()
    torch.testing.assert_close(dict(actual), dict(expected))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a": torch.ones(1)}, "contains no Detectron2"),
        ({"backbone.bottom_up.res4.20.conv1.weight": torch.ones(1)}, "res4.20.* is not part"),
        ({"roi_heads.box_predictor.cls_score.weight": torch.ones(4, 1024)}, "has 3 classes"),
        ({"roi_heads.box_predictor.cls_score.weight": torch.ones(21, 1024)}, "weights are missing"),
    ],
)
def test_other_checkpoints_are_refused(weights, message, tmp_path):
    torch.save({"model": weights}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=f"other.pth: .*{message}"):
        import_checkpoint(tmp_path / "other.pth", tmp_path / "model")
    assert not (tmp_path / "model").exists()
