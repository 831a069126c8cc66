"""A hook that removes the ground truth from one rank's batches."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook


@HOOKS.register_module()
class RemoveGroundTruthOnRankOne(Hook):
    def __init__(self, iterations):
        self.iterations = iterations

    def before_train_iter(self, runner, data_batch, **_):
        if runner.rank == 1 and runner.iter in self.iterations:
            for sample in data_batch["data_samples"]:
                sample.gt_instances = sample.gt_instances[:0]
