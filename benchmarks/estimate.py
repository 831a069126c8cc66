"""The runs of some targets, with an estimate of their GPU hours. Needs no data."""

from collections.abc import Sequence

from tabulate import tabulate

from benchmarks.profile import ConfigValues, Profile
from benchmarks.runs.configs import derive_prefix_config, describe_config, resolve_config
from benchmarks.runs.variants import count_images_per_step, get_value
from benchmarks.stages import select_runs
from ffs_mmdet.storage.literal_config import format_config

# The paper's FFS on VOC: 2.18 hours on four A100s, for 24,000 steps of 16 images.
HOURS_PER_IMAGE = 2.18 * 4 / (24_000 * 16)
_BACKBONE_PASSES = {"GAN": 3, "CSI": 2}


def print_estimate(profile: Profile, targets: Sequence[str]) -> None:
    counted_configs: set[str] = set()

    def estimate_hours(config: ConfigValues | None, prefix_steps: int = 0) -> float:
        """Return 0 for a config that is already counted."""
        if config is None or (text := format_config(config)) in counted_configs:
            return 0.0
        counted_configs.add(text)
        passes = _BACKBONE_PASSES.get(get_value(config, "model.regulariser.type"), 1)
        steps = config["train_cfg"]["max_iters"] - prefix_steps
        return steps * count_images_per_step(config) * passes * HOURS_PER_IMAGE

    rows, total_hours = [], 0.0
    for run in select_runs(profile, targets):
        config = resolve_config(profile, run, seed=0)
        prefix = derive_prefix_config(config)
        method_hours = estimate_hours(config, prefix["train_cfg"]["max_iters"] if prefix else 0)
        hours = (method_hours + estimate_hours(prefix)) * len(profile.get_seeds(run))
        total_hours += hours
        hours_text = f"{hours:.1f}" if method_hours else "shared"
        rows.append([str(run), *describe_config(config).values(), hours_text])
    print(tabulate(rows, ["run", "recipe", "backbone", "schedule", "weight", "GPU hours"]))
    print(
        f"\nEstimate: {total_hours:.0f} A100 hours for {len(rows)} runs with {len(profile.seeds)} "
        "seeds each, at the paper's published speed on VOC.\nWork that runs share counts once."
    )
