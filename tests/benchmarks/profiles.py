"""Copies of the committed profiles that write to a temporary directory."""

import yaml

from benchmarks.commands import run_command
from benchmarks.profile import ROOT, load_profile

SHORT_TRAINING = {"train_cfg": {"max_iters": 4}, "model": {"roi_head": {"start_iter": 2}}}


def copy_profile(name, directory, **changes):
    source = ROOT if name == "demo" else ROOT / "benchmarks" / name
    params = yaml.safe_load((source / "params.yaml").read_text())
    params |= {"work": "work", "results": "results", **changes}
    (directory / "params.yaml").write_text(yaml.safe_dump(params))
    return load_profile(directory)


def plan_profile(directory, name="demo", **changes):
    profile = copy_profile(name, directory, **changes)
    for setup in {run.setup for run in profile.all_runs}:
        run_command(profile, "fingerprint-data", setup)
    run_command(profile, "plan")
    return profile
