from benchmarks.figures.galleries import select_best_images
from tests.evaluation.test_open_set import box_at, make_matches


def test_best_images_have_both_kinds_and_few_false_positives():
    objects = [
        (image, box_at(position), label, False)
        for image in range(5)
        for position, label in enumerate((0, -1))
    ]
    known = [(image, box_at(0), 0, 0.9, False, False) for image in (1, 3, 4)]
    unknown = [(image, box_at(1), 0, 0.9, True, False) for image in (2, 3, 4)]
    false_positives = [(3, box_at(5), 0, 0.9, False, False)]
    matches = make_matches(objects, known + unknown + false_positives)
    assert select_best_images(matches, 5) == [4, 3, 1]
