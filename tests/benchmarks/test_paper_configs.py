import math

import pytest
from mmengine.config import Config

from benchmarks.profile import ROOT
from benchmarks.runs.configs import describe_config
from tests.training import METHODS, build_model_and_batch, compute_losses

CONFIGS = sorted(
    path for name in ("regnetx", "r50") for path in ROOT.glob(f"configs/[a-z]*/*_{name}_*.py")
)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["demo", "regnetx"])
def test_every_method_has_its_configs(method, name):
    assert list(ROOT.glob(f"configs/{method}/*{name}*.py"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_config_trains_one_regularized_step(path, native_root, tmp_path, monkeypatch):
    """The real detector and pipeline, on small_value images and fewer RoIs."""
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    config = Config.fromfile(path)
    config.model.backbone.init_cfg = None
    if "roi_head" in config.model:
        config.model.train_cfg.rcnn.sampler.num = 16
        config.model.train_cfg.rpn_proposal.max_per_img = 16
    else:
        config.model.num_queries = 16
    config.train_dataloader.total_batch_size = 1
    for step in config.train_dataloader.dataset.pipeline:
        step.update(
            {
                key: small_value
                for key, small_value in (("scale", (96, 64)), ("scales", [(96, 64)]))
                if key in step
            }
        )
    model, batch = build_model_and_batch(config, tmp_path, 10**6)
    total, logged = model.parse_losses(compute_losses(model, batch))
    total.backward()
    assert math.isfinite(total.item())
    is_regularized = bool({"loss_outlier", "loss_rotation", "loss_aiding"} & set(logged))
    assert is_regularized == (path.parent.name not in ("energy", "dino"))


@pytest.mark.parametrize(
    ("name", "schedule", "warm_up", "steps", "decay"),
    [
        ("ffs_regnetx_voc", "24000 x 16, from 12000", 100, [12_000, 16_000], 5e-5),
        ("ffs_regnetx_bdd", "52500 x 4, from 36000", 5000, [36_000, 48_000], 1e-4),
        ("ffs_regnetx_ytvis", "60000 x 16, from 30000", 1000, [30_000, 45_000], 5e-5),
        ("ffs_r50_ytvis", "52500 x 4, from 36000", 5000, [36_000, 48_000], 1e-4),
        ("vos_r50_voc", "18000 x 16, from 12000", 100, [12_000, 16_000], 1e-4),
        ("stud_regnetx_bdd", "52500 x 16", 5000, [36_000, 48_000], 5e-5),
    ],
)
def test_schedules_match_the_authors_configs(name, schedule, warm_up, steps, decay):
    config = Config.fromfile(next(path for path in CONFIGS if path.stem == name))
    first, second = config.param_scheduler
    assert (describe_config(config)["schedule"], first.end, second.milestones) == (
        schedule,
        warm_up,
        steps,
    )
    assert config.optim_wrapper.optimizer.weight_decay == decay
    assert config.speedups == {"mixed_precision": False}
