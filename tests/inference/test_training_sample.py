from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ffs_mmdet.inference.training_sample import thin_annotations
from ffs_mmdet.structures.datasets import Annotation, ImageRecord


def build_images(class_names):
    return [
        ImageRecord(Path(f"{index}.png"), tuple(Annotation(name, (0, 0, 9, 9)) for name in names))
        for index, names in enumerate(class_names)
    ]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text("abc", max_size=9), max_size=20), st.integers(1, 30))
def test_thinning_keeps_the_limit_of_each_class(class_names, limit):
    thinned = thin_annotations(build_images(class_names), limit)
    counts = Counter(annotation.name for image in thinned for annotation in image.annotations)
    totals = Counter("".join(class_names))
    assert counts == {name: min(total, limit) for name, total in totals.items()}
    assert all(image.annotations for image in thinned)


def test_thinning_spreads_a_class_over_the_images():
    thinned = thin_annotations(build_images(["aaa"] * 4), 4)
    assert [len(image.annotations) for image in thinned] == [1, 1, 1, 1]
