"""Compare weight updates, scores and one training with benchmarks/expected.json, on the CPU."""

import os

# MMEngine chooses its device on import.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import argparse
import sys
from collections.abc import Sequence

from benchmarks.regression import load_demo_config
from benchmarks.regression.bands import (
    EXPECTED_FILE,
    Bands,
    Section,
    find_largest_deviation,
    read_expected,
)
from benchmarks.regression.data import compute_data_fingerprint
from benchmarks.regression.scores import measure_scores
from benchmarks.regression.steps import CASES
from benchmarks.regression.training import TRAINED_METHOD, estimate_training_bands, measure_training
from benchmarks.regression.updates import FLOAT32_SPEEDUPS, measure_update
from ffs_mmdet.scores import SCORES
from ffs_mmdet.utils.files import write_json

SECTIONS: tuple[Section, ...] = ("updates", "scores", "training")


def measure_section(section: Section, arguments: argparse.Namespace) -> dict[str, Bands]:
    speedups, seed = False if arguments.no_speedups else FLOAT32_SPEEDUPS, arguments.noise_seed
    if section == "updates":
        return {name: measure_update(name, speedups, noise_seed=seed) for name in CASES}
    if section == "scores":
        return measure_scores(list(SCORES), speedups, noise_seed=seed)
    if arguments.update:
        return {TRAINED_METHOD: estimate_training_bands()}
    config = load_demo_config(TRAINED_METHOD)
    config.speedups = speedups
    return {TRAINED_METHOD: measure_training(config)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regression", description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--no-speedups", action="store_true", help="disable every speed-up")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--update", action="store_true", help="rewrite the expected values")
    mode.add_argument("--noise-seed", type=int, help="perturb the stored weights by 1e-6")
    arguments = parser.parse_args()
    sections: Sequence[Section] = arguments.sections or SECTIONS
    expected, fingerprint = read_expected(), compute_data_fingerprint()
    if fingerprint != expected["data"] and not (arguments.update and {*sections} == {*SECTIONS}):
        sys.exit("the generated demo data has changed; if that is intended, run `make expected`")
    if arguments.update:
        expected["data"] = fingerprint
        for section in sections:
            expected[section] = measure_section(section, arguments)
        write_json(EXPECTED_FILE, expected)
        return
    failures = []
    print(f"{'check':<24} {'deviation / tolerance':>21}  quantity")
    for section in sections:
        for name, bands in measure_section(section, arguments).items():
            fraction, quantity = find_largest_deviation(bands, expected[section].get(name, {}))
            print(f"{f'{section}/{name}':<24} {fraction:>21.4f}  {quantity}", flush=True)
            if fraction > 1:
                failures.append(f"{section}/{name}")
    if failures:
        sys.exit(f"outside the tolerance: {', '.join(failures)}")


if __name__ == "__main__":
    main()
