"""The images that a run is evaluated on."""

from dataclasses import replace

from benchmarks.runs.records import EvaluationPlan
from benchmarks.runs.subsampling import sample_evenly
from ffs_mmdet.datasets import splits
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets


def read_planned_sets(plan: EvaluationPlan) -> EvaluationSets[Dataset]:
    sources = EvaluationSets(plan["inliers"], plan["outliers"], plan["mixed"])
    remaining_sources = iter(sources)

    def select_images(dataset: Dataset) -> Dataset:
        images = dataset.images
        if next(remaining_sources) in plan["divided"]:
            images = [
                image
                for image in images
                if splits.is_tuning_image(image.path.name) == plan["tuning"]
            ]
        return replace(dataset, images=sample_evenly(images, plan.get("image_count")))

    datasets = splits.read_evaluation_sets(
        sources.inliers, sources.outliers, plan["classes"], sources.mixed
    )
    outlier_sets = dict(zip(sources.outliers, datasets.outliers, strict=True))
    mixed_sets = [
        _remove_images(dataset, outlier_sets[source]) if source in outlier_sets else dataset
        for source, dataset in zip(sources.mixed, datasets.mixed, strict=True)
    ]
    return EvaluationSets(datasets.inliers, datasets.outliers, mixed_sets).map(select_images)


def _remove_images(mixed_set: Dataset, outlier_set: Dataset) -> Dataset:
    """Keep the scenes that also have known objects, if the dataset has any."""
    outlier_paths = {image.path for image in outlier_set.images}
    images = [image for image in mixed_set.images if image.path not in outlier_paths]
    return replace(mixed_set, images=images or mixed_set.images)
