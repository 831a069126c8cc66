"""The three variants of FFS, as defaults for the head's config. See docs/methods.md."""

from collections.abc import Mapping
from typing import Any, TypedDict

from ffs_mmdet.utils.errors import InputError


class Recipe(TypedDict, total=False):
    fit_reaches_detector: bool
    loss_reaches_synthesizer: bool
    synthesizer: dict[str, bool]  # default arguments of the synthesizer
    outlier_losses: dict[str, dict[str, float]]  # default arguments, by the loss's type


def _define_original_recipe(temperature: float, outlier_temperature: float) -> Recipe:
    return {
        "synthesizer": {"squash": True},
        "outlier_losses": {
            "BCEOutlierLoss": {
                "temperature": temperature,
                "outlier_temperature": outlier_temperature,
            }
        },
    }


RECIPES: dict[str, Recipe] = {
    "released": {},
    "original": _define_original_recipe(1.0, 40.0),
    "original-bdd": _define_original_recipe(0.01, 0.01),
    "original-ytvis": _define_original_recipe(1.0, 1.0),
    "paper": {
        "fit_reaches_detector": True,
        "loss_reaches_synthesizer": True,
        "outlier_losses": {"BCEOutlierLoss": {"balanced": True}},
    },
}


def resolve_recipe(head: Mapping[str, Any]) -> dict[str, Any]:
    """Return the method settings of the config `head`, with defaults from its recipe."""
    name = head.get("recipe", "released")
    if name not in RECIPES:
        raise InputError(f"unknown recipe {name!r}; choose from {', '.join(RECIPES)}")
    recipe = RECIPES[name]
    resolved: dict[str, Any] = {
        switch: recipe.get(switch, False) if head.get(switch) is None else head[switch]
        for switch in ("fit_reaches_detector", "loss_reaches_synthesizer")
    }
    if head.get("synthesizer"):
        loss = {"type": "BCEOutlierLoss", **(head.get("outlier_loss") or {})}
        resolved["synthesizer"] = {**recipe.get("synthesizer", {}), **head["synthesizer"]}
        resolved["outlier_loss"] = {
            **recipe.get("outlier_losses", {}).get(loss["type"], {}),
            **loss,
        }
    return resolved
