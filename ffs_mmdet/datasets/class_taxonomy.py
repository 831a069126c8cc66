"""Synonyms, subclasses and superclasses among the class names of different datasets."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

from ffs_mmdet.datasets.formats.bdd100k import CLASSES as BDD_CLASSES

SYNONYMS = {
    "aeroplane": "airplane",
    "fixedwingaircraft": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "television": "tv",
    "houseplant": "pottedplant",
    "cattle": "cow",
    "kitchendiningroomtable": "diningtable",
    "flyingdisc": "frisbee",
    "panda": "giantpanda",
    "harborseal": "earlessseal",
    "pedestrian": "person",
}

# A class, and the names of its subclasses and of parts that only it has.
KINDS = {
    "person": (
        "man, woman, boy, girl, rider, cyclist, person sitting, human arm, human beard, "
        "human body, human ear, human eye, human face, human foot, human hair, human hand, "
        "human head, human leg, human mouth, human nose"
    ),
    "bird": (
        "blue jay, canary, chicken, duck, eagle, falcon, goose, magpie, ostrich, owl, parrot, "
        "penguin, raven, sparrow, swan, turkey, woodpecker"
    ),
    "boat": "barge, canoe, gondola, jet ski",
    "car": "limousine, taxi, van, police car, ambulance",
    "truck": "trailer, construction vehicle, ambulance, snowplow",
    "train": "tram",
    "bicycle": "bicycle wheel",
    "cow": "bull",
    "couch": "loveseat, sofa bed, studio couch",
    "tv": "computer monitor",
    "potted plant": "flowerpot",
    "bear": "brown bear, polar bear",
    "fish": "goldfish, rays and skates, seahorse, shark",
    "turtle": "sea turtle, tortoise",
}

# A superclass, whose label does not rule out these classes. Its members do not overlap.
GROUPS = {
    "animal": "bird, fish, mammal, reptile, frog, carnivore",
    "mammal": (
        "cat, cow, dog, horse, sheep, bear, deer, elephant, fox, giant panda, giraffe, "
        "leopard, monkey, mouse, rabbit, squirrel, tiger, zebra"
    ),
    "carnivore": "cat, dog, bear, fox, giant panda, leopard, tiger",
    "marine mammal": "earless seal, whale",
    "reptile": "lizard, snake, turtle",
    "vehicle": "aircraft, land vehicle, watercraft",
    "aircraft": "airplane",
    "watercraft": "boat",
    "land vehicle": "bicycle, bus, car, motorcycle, train, truck",
    "furniture": "chair, couch, table",
    "table": "dining table",
    "plant": "potted plant",
    "racket": "tennis racket",
}
# Open Images often gives a person these labels alone.
_LABELS_OF_PEOPLE = {"mammal", "clothing"}
# Labeled only in BDD100K's image set, yet in most of its frames. STUD's split drops them too.
_BDD_SCENERY = ("traffic light", "stop sign", "traffic sign")


@cache
def normalize_class_name(name: str) -> str:
    """Return one spelling for "Potted plant", "pottedplant" and "houseplant"."""
    compact_name = re.sub(r"[\s_&\-]+", "", unicodedata.normalize("NFC", name).casefold())
    return SYNONYMS.get(compact_name, compact_name)


def _parse_members(table: dict[str, str]) -> dict[str, set[str]]:
    return {
        normalize_class_name(key): set(map(normalize_class_name, names.split(", ")))
        for key, names in table.items()
    }


def find_overlapping_classes(inlier_classes: Iterable[str]) -> set[str]:
    """Return the normalized names of all labels that exclude an image from an outlier set."""
    inliers = set(map(normalize_class_name, inlier_classes))
    kinds, groups = _parse_members(KINDS), _parse_members(GROUPS)
    narrower = _compute_closure(
        inliers, lambda name: kinds.get(name, set()) | groups.get(name, set())
    )
    wider = _compute_closure(
        inliers, lambda name: {key for key, members in (kinds | groups).items() if name in members}
    )
    scenery = _BDD_SCENERY if inliers >= set(map(normalize_class_name, BDD_CLASSES)) else ()
    people = _LABELS_OF_PEOPLE if "person" in wider else set()
    return narrower | wider | people | set(map(normalize_class_name, scenery))


def _compute_closure(names: set[str], get_neighbors: Callable[[str], set[str]]) -> set[str]:
    extended_names = names.union(*map(get_neighbors, names))
    return names if extended_names == names else _compute_closure(extended_names, get_neighbors)
