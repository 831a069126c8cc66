"""Outlier scores, as functions of a box's columns. Higher is more outlying. See docs/scores.md."""

from ffs_mmdet.scores.base import Arrays, Score, TrainingData
from ffs_mmdet.scores.disagreement import Disagreement
from ffs_mmdet.scores.energy import Energy
from ffs_mmdet.scores.flow import FlowLikelihood
from ffs_mmdet.scores.knn import KNN
from ffs_mmdet.scores.mahalanobis import Mahalanobis
from ffs_mmdet.scores.max_logit import MaxLogit
from ffs_mmdet.scores.msp import MSP
from ffs_mmdet.scores.react import ReAct
from ffs_mmdet.scores.safe import SAFE
from ffs_mmdet.scores.verifier import Verifier
from ffs_mmdet.scores.verifier_energy import VerifierEnergy
from ffs_mmdet.scores.vim import ViM
from ffs_mmdet.utils.registry import Registry

__all__ = ["SCORES", "Arrays", "Score", "TrainingData"]

SCORES = Registry[type[Score]](
    "score",
    {
        "msp": MSP,
        "max_logit": MaxLogit,
        "energy": Energy,
        "mahalanobis": Mahalanobis,
        "knn": KNN,
        "vim": ViM,
        "react": ReAct,
        "flow": FlowLikelihood,
        "safe": SAFE,
        "verifier": Verifier,
        "verifier_energy": VerifierEnergy,
        "disagreement": Disagreement,
    },
)
