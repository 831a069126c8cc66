"""The verifier and its selection of settings, each against an independent oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from ffs_mmdet.scores import class_holdout
from ffs_mmdet.scores.class_holdout import estimate_false_positive_rates
from ffs_mmdet.scores.verifier import CANDIDATES, Verifier, fit_state, select_candidate
from ffs_mmdet.scores.verifier_energy import VerifierEnergy
from ffs_mmdet.storage.score_state import ScoreState, read_score_state, write_score_state

PART_COUNT, PART_WIDTH = 6, 16
# Per candidate: the kernel's weight of each part, the distance's, the ridge, the distance weight.
EXPECTED_SETTINGS = {
    "general": ({0: 1, 1: 0.7}, {0: 1}, 0.1, 0.5),
    "texture": ({0: 0.7, 2: 1, 3: 1}, {0: 0.7, 2: 1, 3: 1}, 3, 0.5),
    "shape": ({0: 0.7, 4: 1, 5: 1}, {0: 0.7, 4: 1, 5: 1}, 3, 0.1),
}


def draw_embeddings(labels, informative_parts=range(PART_COUNT), noise=0.5, seed=0):
    """Gaussian classes whose means differ in `informative_parts` alone."""
    means = np.random.default_rng(100).normal(size=(10, PART_COUNT, PART_WIDTH))
    is_constant = ~np.isin(np.arange(PART_COUNT), informative_parts)
    means[:, is_constant] = means[0, is_constant]
    embeddings = np.random.default_rng(seed).normal(means[labels], noise)
    return embeddings.reshape(len(labels), -1).astype(np.float32)


def fit_verifier(embeddings, labels):
    data = SimpleNamespace(objects={"embeddings": embeddings, "label": labels})
    return Verifier(Verifier.fit(data))


def join_parts(embeddings, weights):
    parts = embeddings.astype(float).reshape(len(embeddings), PART_COUNT, -1)
    return normalize(np.hstack([w * normalize(parts[:, index]) for index, w in weights.items()]))


def compute_expected_scores(name, training, labels, test):
    kernel_weights, distance_weights, ridge, distance_weight = EXPECTED_SETTINGS[name]
    features = join_parts(training, distance_weights)
    means = np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    covariance += ridge * covariance.diagonal().mean() * np.eye(len(covariance))
    offsets = join_parts(test, distance_weights)[:, None] - means
    distances = np.einsum("nki,ij,nkj->nk", offsets, np.linalg.inv(covariance), offsets)

    inputs, queries = (join_parts(rows, kernel_weights) for rows in (training, test))
    if name != "general":
        whitening = fractional_matrix_power(covariance, -0.5).real
        inputs, queries = (
            normalize((rows - means.mean(axis=0)) @ whitening) for rows in (inputs, queries)
        )
    targets = np.eye(len(means))[labels]

    def fit_ridge(rows):
        return KernelRidge(alpha=0.3, kernel="rbf", gamma=2).fit(inputs[rows], targets[rows])

    leave_one_out = np.array(
        [
            fit_ridge(np.arange(len(labels)) != row).predict(inputs[row, None])[0, label]
            for row, label in enumerate(labels)
        ]
    )
    typical = [max(np.median(leave_one_out[labels == label]), 0.5) for label in np.unique(labels)]
    outputs = fit_ridge(slice(None)).predict(queries) / typical
    return distance_weight * np.log1p(distances.min(axis=1)) - outputs.max(axis=1)


@pytest.mark.parametrize("name", CANDIDATES)
def test_stored_scores_match_scikit_learn(name, tmp_path):
    labels = np.arange(40) % 4
    training, test = draw_embeddings(labels), draw_embeddings(np.arange(30) % 6, seed=1)
    write_score_state(tmp_path / "state", ScoreState(fit_state(training, labels, CANDIDATES[name])))
    actual = Verifier(read_score_state(tmp_path / "state").arrays)({"embeddings": test})
    assert actual == pytest.approx(compute_expected_scores(name, training, labels, test), abs=1e-4)


def test_version_2_state_keeps_its_scores(stored_model):
    state = read_score_state(
        stored_model.parents[1] / "v2/model/scores/verifier.safetensors"
    ).arrays
    embeddings = draw_embeddings(np.arange(10))
    kernel = np.exp(4 * (join_parts(embeddings, {0: 1, 1: 0.7}) @ state["bank"].T - 1))
    offsets = (join_parts(embeddings, {0: 1}) @ state["whitening"])[:, None] - state["means"]
    distances = np.square(offsets).sum(axis=2).min(axis=1)
    expected = 0.5 * np.log1p(distances) - (kernel @ state["weights"]).max(axis=1)
    assert Verifier(state)({"embeddings": embeddings}) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", CANDIDATES)
def test_bank_has_the_unit_length_descriptor_of_each_object(name):
    labels = np.arange(40) % 4
    embeddings = draw_embeddings(labels)
    state = fit_state(embeddings, labels, CANDIDATES[name])
    descriptors = Verifier(state).compute_descriptors({"embeddings": embeddings})
    assert descriptors == pytest.approx(state["bank"], abs=1e-6)
    assert np.linalg.norm(descriptors, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("class_count", [2, 7])
@pytest.mark.parametrize(
    ("expected", "informative_parts"), [("general", [1]), ("texture", [2, 3]), ("shape", [4, 5])]
)
def test_selects_the_parts_that_separate_classes(expected, informative_parts, class_count):
    labels = np.arange(210) % class_count
    embeddings = draw_embeddings(labels, informative_parts, noise=0.3)
    assert select_candidate(embeddings, labels) == expected
    test_labels = np.concatenate([labels, np.full(100, 9)])
    test = draw_embeddings(test_labels, informative_parts, noise=0.3, seed=1)
    scores = fit_verifier(embeddings, labels)({"embeddings": test})
    assert roc_auc_score(test_labels == 9, scores) > 0.95


@pytest.mark.parametrize(
    ("error_rates", "expected"),
    [([0.5, 0.4, 0.5], "general"), ([0.5, 0.3, 0.5], "shape"), ([0.004, 0, 0], "texture")],
)
def test_general_settings_yield_to_a_clear_gain_or_a_tie(error_rates, expected, monkeypatch):
    monkeypatch.setattr(
        "ffs_mmdet.scores.verifier.estimate_false_positive_rates", lambda *_: np.array(error_rates)
    )
    assert select_candidate(np.empty(0), np.empty(0)) == expected


@pytest.mark.parametrize("counts", [[1], [300], [300, 9], [40, 40], [5] * 10])
def test_too_few_classes_or_objects_get_the_general_settings(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    embeddings = draw_embeddings(labels, informative_parts=[4, 5])
    verifier = fit_verifier(embeddings, labels)
    assert "part_weights" not in verifier.state
    assert np.isfinite(verifier({"embeddings": embeddings})).all()


@pytest.mark.parametrize("name", CANDIDATES)
def test_identical_objects_give_finite_scores(name):
    embeddings = np.ones((4, PART_COUNT * PART_WIDTH), np.float32)
    verifier = Verifier(fit_state(embeddings, np.array([0, 0, 3, 5]), CANDIDATES[name]))
    test = np.vstack([embeddings, draw_embeddings(np.arange(3))])
    assert np.isfinite(verifier({"embeddings": test})).all()


@pytest.mark.parametrize("class_count", [2, 12, 300])
def test_folds_are_disjoint_and_bounded_and_give_known_rates(class_count):
    rng = np.random.default_rng(0)
    labels, held_out_classes = rng.permutation(np.arange(6000) % class_count), []

    def fit_and_score(training_rows, test_rows):
        assert set(training_rows).isdisjoint(test_rows)
        assert len(training_rows) + len(test_rows) <= class_holdout.MAX_OBJECTS
        is_unseen = ~np.isin(labels[test_rows], labels[training_rows])
        held_out_classes.extend(set(labels[test_rows][is_unseen]))
        return np.stack([1.0 * is_unseen, -1.0 * is_unseen, rng.random(len(test_rows))])

    rates = estimate_false_positive_rates(labels, fit_and_score)
    # A random score accepts outliers at the mean acceptance rate of the inliers.
    assert rates == pytest.approx([0, 1, 0.945], abs=0.03)
    fold_counts = np.unique(held_out_classes, return_counts=True)[1]
    assert fold_counts.tolist() == [2] * min(class_count, class_holdout.MAX_CLASSES)


def test_prior_favors_frequent_classes_and_does_not_penalize_rare_ones():
    embeddings = np.random.default_rng(0).normal(size=(30, PART_COUNT * PART_WIDTH))
    objects = {"embeddings": embeddings, "label": np.arange(30) % 3}
    data = SimpleNamespace(objects=objects, class_counts=np.array([800, 100, 0]))
    boxes = {"embeddings": embeddings[:3], "logits": np.log([[8, 1, 1], [1, 8, 1], [1, 1, 8]])}
    added = VerifierEnergy(VerifierEnergy.fit(data))(boxes) - Verifier(Verifier.fit(data))(boxes)
    expected = -0.25 * np.log(10) - 0.2 * np.log([800 / 300, 1, 1])
    assert added == pytest.approx(expected)
