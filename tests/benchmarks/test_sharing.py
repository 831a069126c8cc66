import pytest

from benchmarks.runs.configs import derive_prefix_config
from benchmarks.runs.sharing import RecordFeaturesHook, ReplayPrefixHook
from ffs_mmdet.storage.literal_config import to_builtin
from tests.training import (
    InterruptAfter,
    TrainingInterrupted,
    assert_same_weights,
    build_test_runner,
    make_demo_config,
    train_model,
)


def make_short_config(method, **overrides):
    overrides["default_hooks.checkpoint.interval"] = 4
    return to_builtin(make_demo_config(method, iterations=10, start=7, **overrides).to_dict())


@pytest.mark.parametrize("optimizer", [{}, {"type": "SGD", "momentum": 0.9}], ids=["AdamW", "SGD"])
def test_replaying_a_resumed_prefix_equals_standalone_training(optimizer, tmp_path):
    configs = {
        method: make_short_config(method, **{"optim_wrapper.optimizer": optimizer})
        for method in ("energy", "ffs", "vos")
    }
    prefix = derive_prefix_config(configs["ffs"])
    assert all(derive_prefix_config(config) == prefix for config in configs.values())
    runner = build_test_runner(prefix, tmp_path / "prefix")
    runner.register_hook(RecordFeaturesHook(4))
    runner.register_hook(InterruptAfter(6))
    with pytest.raises(TrainingInterrupted):
        runner.train()
    train_model(prefix, tmp_path / "prefix", RecordFeaturesHook(4))
    for method, config in configs.items():
        standalone = train_model(config, tmp_path / method)
        replayed = train_model(
            config,
            tmp_path / f"{method}-replayed",
            ReplayPrefixHook(tmp_path / "prefix"),
            InterruptAfter(7),
        )
        assert_same_weights(standalone.read_weights(), replayed.read_weights())


@pytest.mark.parametrize("method", ["gan", "csi"])
def test_delayed_regularizer_shares_the_prefix_of_a_late_decay(method, tmp_path):
    decay = {"type": "LinearLR", "by_epoch": False, "start_factor": 1, "end_factor": 0}
    schedule = {"param_scheduler": [{**decay, "begin": 7, "end": 10}]}
    config = make_short_config(method, **schedule, **{"model.regulariser_waits": True})
    prefix = derive_prefix_config(config)
    assert prefix == derive_prefix_config(make_short_config("energy", **schedule))
    train_model(prefix, tmp_path / "prefix", RecordFeaturesHook(4))
    replayed = train_model(config, tmp_path / "replayed", ReplayPrefixHook(tmp_path / "prefix"))
    assert_same_weights(
        train_model(config, tmp_path / "standalone").read_weights(), replayed.read_weights()
    )
    assert {"loss_outlier", "loss_rotation"} & set(replayed.directory.training["final"])


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("ffs", {"model.roi_head.recipe": "paper"}),
        ("ffs", {"optim_wrapper.clip_grad": {"max_norm": 1}}),
        ("gan", {}),
        ("gan", {"model.roi_head.synthesizer": {"type": "FlowSynthesizer"}}),
    ],
)
def test_method_that_changes_the_detector_early_has_no_prefix(method, overrides):
    assert derive_prefix_config(make_short_config(method, **overrides)) is None
