"""Each score against pytorch-ood, scikit-learn, or a case with a known answer."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_ood import detector as ood
from sklearn.covariance import ShrunkCovariance
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks.score_trials import TRIALS
from ffs_mmdet.layers.flow import Flow
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.embedding_parts import EmbeddingParts
from ffs_mmdet.utils.errors import InputError

CLASSES, WIDTH, COUNT = 4, 12, 400


@pytest.fixture(params=[0, 1])
def problem(request):
    """Training data, and test boxes whose second half is from a new class."""
    rng = np.random.default_rng(request.param)
    means = 3 * rng.random((CLASSES + 1, WIDTH))
    classifier = {
        "weight": np.float32(means[:CLASSES] / 3),
        "bias": rng.random(CLASSES, np.float32),
    }

    def draw_boxes(labels):
        features = np.float32(means[labels] + rng.normal(0, 0.3, (len(labels), WIDTH)))
        logits = features @ classifier["weight"].T + classifier["bias"]
        embeddings = np.tile(features, len(EmbeddingParts._fields))
        return {"features": features, "embeddings": embeddings, "logits": logits, "label": labels}

    known = draw_boxes(np.arange(COUNT) % CLASSES)
    training_data = SimpleNamespace(
        device="cpu", boxes=known, objects=known, classifier=classifier, trained_flow=None
    )
    return training_data, draw_boxes(
        np.concatenate([np.arange(600) % CLASSES, np.full(600, CLASSES)])
    )


def fit_and_score(name, training_data, boxes, **settings):
    score_class = type(name, (SCORES[name],), settings)
    return score_class(score_class.fit(training_data))(boxes)


def to_tensors(columns, *names):
    return [torch.tensor(columns[name]) for name in names]


@pytest.mark.parametrize(
    ("name", "oracle", "shift"),
    [("msp", ood.MaxSoftmax, 1), ("max_logit", ood.MaxLogit, 0), ("energy", ood.EnergyBased, 0)],
)
def test_scores_of_logits(problem, name, oracle, shift):
    expected = oracle(None).predict_logits(*to_tensors(problem[1], "logits")).numpy()
    assert fit_and_score(name, *problem) == pytest.approx(expected + shift, abs=1e-5)


@pytest.mark.parametrize("name", ["knn", "vim", "mahalanobis"])
def test_published_settings_of_feature_scores(problem, name):
    training_data, boxes = problem
    oracle, scale = {
        "knn": (ood.KNN(None), 1),
        "vim": (
            ood.ViM(None, WIDTH // 2, *to_tensors(training_data.classifier, "weight", "bias")),
            1,
        ),
        # pytorch-ood gives half the distance, and does not divide the scatter by the count.
        "mahalanobis": (ood.Mahalanobis(None), 2 * COUNT),
    }[name]
    oracle.fit_features(*to_tensors(training_data.boxes, "features", "label"))
    expected = oracle.predict_features(*to_tensors(boxes, "features")).numpy()
    assert fit_and_score(name, *problem, **{**TRIALS[name][0], "ridge": 0}) == pytest.approx(
        scale * expected, rel=2e-3, abs=2e-2 * (name == "vim")
    )


def test_react(problem):
    training_data, boxes = problem
    head = torch.nn.Linear(WIDTH, CLASSES)
    head.weight.data, head.bias.data = to_tensors(training_data.classifier, "weight", "bias")
    oracle = ood.ReAct(torch.nn.Identity(), head).fit(
        [to_tensors(training_data.boxes, "features", "label")]
    )
    expected = oracle.predict(*to_tensors(boxes, "features")).detach().numpy()
    assert fit_and_score("react", *problem) == pytest.approx(expected, rel=1e-4)


def test_flow_score_uses_the_trained_flow(problem):
    training_data, boxes = problem
    flow = Flow(WIDTH, kind="nice", blocks=3, width=8)
    training_data.trained_flow = (
        {"kind": "nice", "blocks": 3, "width": 8},
        {name: value.numpy() for name, value in flow.state_dict().items()},
    )
    length = np.linalg.norm(training_data.boxes["features"], axis=1).mean()
    features = torch.tensor(length * normalize(boxes["features"]))
    expected = -flow.log_likelihood(features).detach().numpy()
    assert fit_and_score("flow", training_data, boxes) == pytest.approx(expected, rel=1e-5)


def test_default_distances_match_scikit_learn(problem):
    training_data, boxes = problem
    rows, labels = normalize(training_data.boxes["features"]), training_data.boxes["label"]
    queries = normalize(boxes["features"])
    distances, _ = NearestNeighbors(n_neighbors=1).fit(rows).kneighbors(queries)
    assert fit_and_score("knn", *problem) == pytest.approx(distances[:, 0], abs=1e-4)
    means = np.stack([rows[labels == label].mean(axis=0) for label in range(CLASSES)])
    # Adding the mean variance is this shrinkage, times 2.
    covariance = ShrunkCovariance(shrinkage=0.5, assume_centered=True)
    covariance.fit(rows - means[labels])
    expected = np.min([covariance.mahalanobis(queries - mean) for mean in means], axis=0) / 2
    assert fit_and_score("mahalanobis", *problem) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["mahalanobis", "knn", "vim", "flow"])
def test_a_shorter_feature_does_not_score_lower(problem, name):
    training_data, boxes = problem
    training_data.classifier["bias"][:] = 0
    score = SCORES[name](SCORES[name].fit(training_data))
    shortened = {**boxes, "features": boxes["features"] / 2}
    assert score(shortened) == pytest.approx(score(boxes), rel=1e-4, abs=1e-4)


def test_zeros_do_not_lower_the_cap_of_react(problem):
    training_data, _ = problem
    features = training_data.boxes["features"]
    training_data.boxes["features"] = np.pad(features, [(0, 0), (0, 20 * WIDTH)])
    assert SCORES["react"].fit(training_data)["cap"] == pytest.approx(np.percentile(features, 90))


@pytest.mark.parametrize(
    ("name", "key"),
    [("mahalanobis", "unit_length"), ("vim", "unit_length"), ("knn", "k"), ("flow", "length")],
)
def test_a_state_stored_without_settings_keeps_the_published_ones(problem, name, key):
    training_data, boxes = problem
    published = type(name, (SCORES[name],), TRIALS[name][0])
    state = published.fit(training_data)
    stored_state = {array: values for array, values in state.items() if array != key}
    np.testing.assert_array_equal(SCORES[name](stored_state)(boxes), published(state)(boxes))


def test_every_score_has_as_many_trials_and_its_default_among_them():
    assert len(set(map(len, TRIALS.values()))) == 1
    for name, trials in TRIALS.items():
        assert {key: getattr(SCORES[name], key) for key in trials[0]} in trials


@pytest.mark.parametrize("name", ["flow", "verifier", "knn", "mahalanobis"])
def test_new_class_scores_higher(problem, name):
    assert roc_auc_score(problem[1]["label"] == CLASSES, fit_and_score(name, *problem)) > 0.9


@pytest.mark.parametrize(("step_count", "scale"), [(2000, 1), (0, 1), (0, 1e-3), (0, 1e3)])
def test_safe_separates_attacked_from_clean(problem, step_count, scale):
    training_data, boxes = problem
    clean, unseen = training_data.boxes["features"], boxes["features"][:600]
    training_data.shortcuts = (scale * clean, scale * (clean + 1))
    shortcuts = {"shortcuts": scale * np.concatenate([unseen, unseen + 1])}
    scores = fit_and_score("safe", training_data, shortcuts, step_count=step_count)
    assert roc_auc_score(np.arange(1200) >= 600, scores) > 0.99


@pytest.mark.parametrize("name", ["mahalanobis", "knn", "vim", "react", "flow", "verifier"])
@pytest.mark.parametrize("count", [1, 3])
def test_scores_fit_on_few_objects(problem, name, count):
    training_data, boxes = problem
    training_data.boxes = training_data.objects = {
        key: values[:count] for key, values in training_data.boxes.items()
    }
    assert np.isfinite(fit_and_score(name, training_data, boxes)).all()


def test_disagreement_follows_equation_7():
    boxes = {
        "box_gaps": np.array([[0.096, -0.128, 0.1, -0.2], [0, 0, 1, 1]]),
        "confidence": np.array([0.25, 1]),
    }
    # The centers are 0.16 apart.
    assert SCORES["disagreement"]()(boxes) == pytest.approx([0.4 * 0.05 / 0.5, 0])


def test_score_names_ignore_case_and_punctuation():
    assert list(map(SCORES.resolve_name, ["kNN", "Max-Logit", " ViM "])) == [
        "knn",
        "max_logit",
        "vim",
    ]
    with pytest.raises(InputError, match="choose from msp"):
        SCORES.resolve_name("odin")
