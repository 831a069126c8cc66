"""Detects changes in what the methods and scores compute. See docs/regression.md."""

from mmengine.config import Config

from benchmarks.profile import ROOT


def load_demo_config(method: str) -> Config:
    setup = "tiny_demo-clips" if method == "stud" else "tiny_demo"
    return Config.fromfile(ROOT / "configs" / method / f"{method}_{setup}.py")
