"""The regression check passes on unchanged code, and fails on each mutation of a method."""

import math
import pkgutil
from functools import cache

import pytest
import torch

from benchmarks.profile import ROOT
from benchmarks.regression import load_demo_config
from benchmarks.regression.bands import find_largest_deviation, read_expected
from benchmarks.regression.data import compute_data_fingerprint
from benchmarks.regression.scores import measure_scores
from benchmarks.regression.steps import CASES
from benchmarks.regression.training import TRAINED_METHOD, measure_training
from benchmarks.regression.updates import measure_update
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.energy import compute_energy

EXPECTED = read_expected()
LOSSES = "ffs_mmdet.models.outlier_losses"
FFS = "ffs_mmdet.models.ffs"
STUD = "ffs_baselines.stud.distillation"
TANDEM = "ffs_baselines.dino.tandem"


def negate_result(original):
    return lambda *args, **kwargs: -original(*args, **kwargs)


def detach_result(original):
    return lambda *args, **kwargs: original(*args, **kwargs).detach()


def detach_outliers(original):
    return lambda self, inliers, outliers: original(self, inliers, outliers.detach())


def detach_losses(original):
    return lambda *args: {name: value.detach() for name, value in original(*args).items()}


def override_attribute(name, value):
    """Mutate a method so that it sees `self.<name> == value`."""

    def mutate(original):
        def call(self, *args, **kwargs):
            setattr(self, name, value)
            return original(self, *args, **kwargs)

        return call

    return mutate


def keep_first_draw(_):
    """VOS+ with the same random numbers, but without its rejection."""

    def sample_offsets(self, classes, generator):
        self._rejected_fraction = torch.zeros(())
        draws = self.sampler(self.gaussians, len(classes) * self.tries, self.samples, generator)
        return draws[:: self.tries]

    return sample_offsets


# Name: (case or score, import path of the mutated object, function from original to mutant).
UPDATE_MUTATIONS = {
    "energy_head_does_not_train_backbone": (
        "energy",
        "ffs_mmdet.models.roi_head.OutlierAwareRoIHead.pool",
        detach_result,
    ),
    "ffs_outliers_detached": ("ffs", f"{LOSSES}.BCEOutlierLoss.forward", detach_outliers),
    "ffs_energy_negated": ("ffs", f"{LOSSES}.WeightedEnergy.forward", negate_result),
    "ffs_likeliest_sample_kept": (
        "ffs",
        f"{FFS}.samplers.compute_latent_log_density",
        negate_result,
    ),
    "ffs_flow_not_fitted": ("ffs", f"{FFS}.synthesizer.FlowSynthesizer.observe", detach_losses),
    "ffs_start_iter_ignored": (
        "ffs",
        "ffs_mmdet.models.roi_head.OutlierAwareRoIHead.regularise",
        override_attribute("start_iter", 0),
    ),
    "ffs_projection_takes_no_step": (
        "ffs_projection",
        f"{FFS}.samplers.ProjectionSampler.__call__",
        override_attribute("max_steps", 0),
    ),
    "ffs_original_without_sigmoid": (
        "ffs_original",
        f"{FFS}.synthesizer.FlowSynthesizer.synthesize",
        override_attribute("squash", False),
    ),
    "ffs_paper_loss_does_not_train_flow": (
        "ffs_paper",
        f"{FFS}.synthesizer.FlowSynthesizer.synthesize",
        detach_result,
    ),
    "ffs_hinge_energy_negated": ("ffs_hinge", f"{LOSSES}.compute_energy", negate_result),
    "vos_outliers_detached": ("vos", f"{LOSSES}.BCEOutlierLoss.forward", detach_outliers),
    "vos_keeps_any_sample": (
        "vos",
        "ffs_baselines.vos.synthesizer.GaussianSynthesizer.sample_offsets",
        override_attribute("samples", 1),
    ),
    "vos_plus_never_rejects": (
        "vos_plus",
        "ffs_baselines.vos_plus.RejectingGaussianSynthesizer.sample_offsets",
        keep_first_draw,
    ),
    "stud_outliers_detached": ("stud", f"{LOSSES}.BCEOutlierLoss.forward", detach_outliers),
    "stud_prefers_similar_objects": (
        "stud",
        f"{STUD}.compute_dissimilarity_weights",
        lambda original: lambda keys, references, scale: original(keys, references, -scale),
    ),
    "stud_ignores_energy_band": (
        "stud",
        f"{STUD}.STUD.forward",
        override_attribute("energy_band", (0.0, 1.0)),
    ),
    "gan_networks_not_trained": (
        "gan",
        "ffs_baselines.gan.networks.adam",
        lambda _: lambda *args, **kwargs: None,
    ),
    "gan_generator_ignores_detector": (
        "gan",
        "ffs_baselines.gan.regulariser.GAN.forward",
        override_attribute("generator_weight", 0.0),
    ),
    "csi_images_not_rotated": (
        "csi",
        "ffs_baselines.csi.rotate_image_and_boxes",
        lambda _: lambda image, boxes, quarter_turns: (image, boxes),
    ),
    "csi_contrast_detached": (
        "csi_contrast",
        "ffs_baselines.csi.compute_view_contrast",
        detach_result,
    ),
    "csi_similarity_negated": (
        "csi_contrast",
        "ffs_baselines.csi.compute_view_contrast",
        lambda original: lambda first, second, temperature: original(first, second, -temperature),
    ),
    "dbea_aiding_detached": ("dbea", f"{TANDEM}.compute_aiding_loss", detach_result),
    "dbea_quelling_negated": ("dbea", f"{TANDEM}.compute_quelling_loss", negate_result),
    "dbea_diversity_detached": (
        "dbea_diversity",
        f"{TANDEM}.compute_diversity_loss",
        detach_result,
    ),
}
SCORE_MUTATIONS = {
    "energy_negated": ("energy", "ffs_mmdet.scores.energy.compute_energy", negate_result),
    "knn_uses_the_tenth_neighbor": ("knn", "ffs_mmdet.scores.knn.KNN.neighbor_count", lambda _: 10),
    "react_does_not_clip": (
        "react",
        "ffs_mmdet.scores.react.ReAct.__call__",
        lambda _: lambda self, boxes: compute_energy(boxes["logits"]),
    ),
    "verifier_ignores_distance": (
        "verifier",
        "ffs_mmdet.scores.verifier.compute_nearest_class_distance",
        lambda _: lambda features, state: 0.0,
    ),
    "verifier_energy_ignores_energy": (
        "verifier_energy",
        "ffs_mmdet.scores.verifier_energy.ENERGY_WEIGHT",
        lambda _: 0.0,
    ),
    "disagreement_ignores_confidence": (
        "disagreement",
        "ffs_mmdet.scores.disagreement.Disagreement.__call__",
        lambda original: lambda self, boxes: original(self, {**boxes, "confidence": 1.0}),
    ),
}


@cache
def measure_all_scores():
    return measure_scores(list(SCORES))


def apply_mutation(monkeypatch, path, mutate):
    monkeypatch.setattr(path, mutate(pkgutil.resolve_name(path)))


def assert_within_tolerance(actual, expected):
    deviation = find_largest_deviation(actual, expected)
    assert deviation.fraction <= 1, f"{deviation}; if that is intended, run `make expected`"


def assert_outside_tolerance(actual, expected):
    deviation = find_largest_deviation(actual, expected)
    print(deviation)
    # An infinite deviation would mean that the mutation broke the measurement itself.
    assert 1 < deviation.fraction < math.inf


def test_demo_data_is_unchanged():
    assert compute_data_fingerprint() == EXPECTED["data"]


def test_every_method_has_a_case():
    methods = {directory.name for directory in (ROOT / "configs").glob("[a-z]*")}
    assert {case.method for case in CASES.values()} == methods


@pytest.mark.parametrize("name", CASES)
def test_update_matches_expected(name):
    assert_within_tolerance(measure_update(name), EXPECTED["updates"][name])


@pytest.mark.parametrize("name", ["ffs", "vos_plus", "stud", "gan", "csi", "dbea"])
def test_update_does_not_depend_on_rounding(name):
    actual = measure_update(name, speedups=False, noise_seed=0)
    assert_within_tolerance(actual, EXPECTED["updates"][name])


@pytest.mark.xdist_group("regression_scores")
@pytest.mark.parametrize("name", SCORES)
def test_score_matches_expected(name):
    assert_within_tolerance(measure_all_scores()[name], EXPECTED["scores"][name])


def test_training_matches_expected():
    actual = measure_training(load_demo_config(TRAINED_METHOD))
    assert_within_tolerance(actual, EXPECTED["training"][TRAINED_METHOD])


@pytest.mark.parametrize("mutation", UPDATE_MUTATIONS)
def test_mutated_method_fails(mutation, monkeypatch):
    name, path, mutate = UPDATE_MUTATIONS[mutation]
    apply_mutation(monkeypatch, path, mutate)
    assert_outside_tolerance(measure_update(name), EXPECTED["updates"][name])


@pytest.mark.parametrize("mutation", SCORE_MUTATIONS)
def test_mutated_score_fails(mutation, monkeypatch):
    name, path, mutate = SCORE_MUTATIONS[mutation]
    apply_mutation(monkeypatch, path, mutate)
    assert_outside_tolerance(measure_scores([name])[name], EXPECTED["scores"][name])


def test_truncated_training_fails():
    config = load_demo_config(TRAINED_METHOD)
    config.train_cfg.max_iters = 100
    assert_outside_tolerance(measure_training(config), EXPECTED["training"][TRAINED_METHOD])


@pytest.mark.parametrize(
    ("values", "fraction"),
    [
        ({"a": [1.0, 2.25], "b": 3.0}, 0.5),
        ({"a": [1.0, 2.0], "b": 2.0}, 2.0),
        ({"a": [1.0, math.nan], "b": 3.0}, math.inf),
        ({"a": [1.0, 2.0]}, math.inf),
        ({"a": [1.0, 2.0], "b": 3.0, "c": 0.0}, math.inf),
    ],
)
def test_deviation_is_a_fraction_of_the_expected_tolerance(values, fraction):
    expected = {"a": {"value": [1.0, 2.0], "tolerance": 0.5}, "b": {"value": 3.0, "tolerance": 0.5}}
    actual = {name: {"value": value, "tolerance": 100.0} for name, value in values.items()}
    assert find_largest_deviation(actual, expected).fraction == fraction
