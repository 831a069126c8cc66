"""Figures 1 and 6: the distribution of synthetic outliers among real features."""

from collections.abc import Callable

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes

from benchmarks.figures.canvas import (
    create_figure,
    draw_placeholder,
    list_first_seed_results,
    save_figure,
)
from benchmarks.profile import Profile
from benchmarks.runs.probe import FeatureSample, sample_features
from benchmarks.runs.result import NOT_RUN

_COLORS = {"inliers": "tab:blue", "background": "tab:orange", "synthetic outliers": "black"}
type PanelData = dict[str, list[float]]


def draw_likelihoods(profile: Profile) -> None:
    _draw_panels(profile, "figure1", "log-likelihoods under each method's model", _draw_histograms)


def draw_projection(profile: Profile) -> None:
    title = "inliers by class, and synthetic outliers in black"
    _draw_panels(profile, "figure6", title, _draw_principal_components)


def _draw_panels(
    profile: Profile,
    target: str,
    title: str,
    draw_panel: Callable[[Axes, FeatureSample], PanelData],
) -> None:
    results = list_first_seed_results(profile, target)
    figure, axes = create_figure(1, len(results), (5.5, 4.2))
    if not results:
        draw_placeholder(axes[0, 0], NOT_RUN)
    data: dict[str, PanelData | str] = {}
    for axis, result in zip(axes[0], results, strict=False):
        axis.set_title(result.run.label, parse_math=False)
        if result.error:
            draw_placeholder(axis, result.error)
            data[result.run.name] = result.error
        else:
            sample = sample_features(result.model, result.config, result.plan["test"])
            data[result.run.name] = draw_panel(axis, sample)
    legends = (axis.get_legend_handles_labels() for axis in axes[0, ::-1])
    if entries := next(filter(any, legends), None):
        legend = figure.legend(*entries, loc="outside right center", fontsize="x-small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    save_figure(profile, target, figure, title, data)


def _draw_histograms(axis: Axes, sample: FeatureSample) -> PanelData:
    """Return each group's 5th, 50th and 95th percentiles."""
    if not (likelihoods := sample.compute_log_likelihoods()):
        draw_placeholder(axis, "no density model")
        return {}
    groups = [values.cpu().numpy() for values in likelihoods]
    # The lowest values would compress all others into one bin.
    limits = np.array([np.percentile(values, [20, 100], method="nearest") for values in groups])
    edges = np.linspace(limits.min(), limits.max(), 80)
    for (name, color), values in zip(_COLORS.items(), groups, strict=True):
        counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
        axis.stairs(counts / len(values), edges, fill=True, alpha=0.55, color=color, label=name)
    axis.set_xlabel("log-likelihood (the first bin includes all lower values)")
    axis.set_ylabel("fraction of the group")
    percentiles = (np.percentile(values, [5, 50, 95]).tolist() for values in groups)
    return dict(zip(_COLORS, percentiles, strict=True))


def _draw_principal_components(axis: Axes, sample: FeatureSample) -> PanelData:
    """Project on the inliers' first two principal components."""
    center = sample.inliers.mean(dim=0)
    _, singular_values, components = torch.linalg.svd(sample.inliers - center, full_matrices=False)
    inliers, outliers = (
        ((features - center) @ components[:2].T).cpu().numpy()
        for features in (sample.inliers, sample.outliers)
    )
    palette = colormaps["tab10" if len(sample.classes) <= 10 else "tab20"]
    for label, name in enumerate(sample.classes):
        x, y = inliers[sample.labels.cpu().numpy() == label].T
        axis.scatter(x, y, s=7, color=palette(label % palette.N), label=name, linewidths=0)
    x, y = outliers.T
    axis.scatter(x, y, s=12, color="black", marker="x", linewidths=0.7, label="outliers")
    variances = singular_values.square()
    fractions = (variances / variances.sum())[:2].tolist()
    axis.set_xlabel(f"first component ({fractions[0]:.0%} of the variance)")
    axis.set_ylabel(f"second component ({fractions[1]:.0%})")
    return {"explained_variance": fractions}
