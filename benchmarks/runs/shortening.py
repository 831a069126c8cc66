"""The changes that a rehearsal makes to a run's config."""

from mmengine.config import Config

from benchmarks.profile import Profile, RehearsalSettings
from benchmarks.runs.variants import get_value


def replace_sources(config: Config, settings: RehearsalSettings) -> None:
    """Substitute the splits that are present, and drop the sources without a substitute."""

    def substitute_sources(role: str, sources: list[str]) -> list[str]:
        replaced = (settings.substitutes.get((role, source), source) for source in sources)
        return list(dict.fromkeys(filter(None, replaced)))

    train, test = config.train_dataloader.dataset, config.test_dataloader.dataset
    train.sources = substitute_sources("train", train.sources)
    (test.inliers,) = substitute_sources("inliers", [test.inliers])
    test.outliers = substitute_sources("outliers", test.outliers)


def shorten_config(config: Config, profile: Profile, settings: RehearsalSettings) -> None:
    """Keep the model and each rank's batch size; reduce the steps, images and image size."""
    config.cuda_branches = True
    config.train_cfg.max_iters = settings.step_count
    if "roi_head" in config.model:
        config.model.roi_head.start_iter = settings.step_count // 2
    # After a few steps, no box would pass the usual threshold.
    (get_value(config, "model.test_cfg.rcnn") or config.model.test_cfg).score_thr = 0.0
    loader = config.train_dataloader
    rank_batch_size = loader.total_batch_size // max(settings.full_rank_count, profile.processes)
    loader.total_batch_size = max(rank_batch_size, 1) * profile.processes
    if settings.image_size:
        for step in (*loader.dataset.pipeline, *config.test_dataloader.dataset.pipeline):
            _limit_image_size(step, settings.image_size)
    loader.dataset = {
        "type": "DatasetSlice",
        "dataset": loader.dataset,
        "image_count": settings.image_count,
    }


def _limit_image_size(step: dict[str, object], max_side: int) -> None:
    def limit_scale(scale: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if isinstance(scale, int):
            return min(scale, max_side)
        return tuple(round(side * min(1, max_side / max(scale))) for side in scale)

    match step:
        case {"scale": int() | tuple() as scale}:
            step["scale"] = limit_scale(scale)
        case {"scales": list() as scales}:
            step["scales"] = list(map(limit_scale, scales))
