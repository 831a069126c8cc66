"""Open Images labels that imply an unlabeled object of another class.

Open Images annotates a class only where it was verified, so an image of a musician can have the
single label Guitar. Datasets with exhaustive labels do not need this table.
"""

import re
from collections.abc import Iterable
from functools import cache

from ffs_mmdet.datasets.class_taxonomy import find_overlapping_classes, normalize_class_name

_ROAD_VEHICLES = "car, bus, truck, motorcycle"

# The implied classes, and the labels that imply them.
IMPLICATIONS = (
    # Clothing and footwear
    (
        "person",
        "brassiere, clothing, coat, diaper, dress, jacket, jeans, miniskirt, shirt, shorts, skirt, "
        "sports uniform, suit, swimwear, trousers, boot, footwear, high heels, roller skates, "
        "sandal, sock",
    ),
    # Worn or carried accessories
    (
        "person",
        "backpack, band-aid, belt, bicycle helmet, briefcase, cowboy hat, crown, earrings, "
        "fashion accessory, fedora, football helmet, glasses, glove, goggles, handbag, hat, "
        "headphones, helmet, lipstick, luggage and bags, necklace, personal flotation device, "
        "scarf, seat belt, sombrero, suitcase, sun hat, sunglasses, swim cap, tiara, tie, "
        "umbrella, watch",
    ),
    # Musical instruments
    (
        "person",
        "accordion, banjo, cello, drum, flute, french horn, guitar, harmonica, harp, harpsichord, "
        "maracas, microphone, musical instrument, musical keyboard, oboe, organ, piano, saxophone, "
        "trombone, trumpet, violin",
    ),
    # Sports equipment
    (
        "person",
        "balance beam, ball, baseball bat, baseball glove, billiard table, bow and arrow, "
        "bowling equipment, cricket ball, dumbbell, flying disc, football, golf ball, "
        "hiking equipment, horizontal bar, indoor rower, kite, paddle, parachute, punching bag, "
        "racket, rugby ball, scoreboard, skateboard, ski, snowboard, sports equipment, "
        "stationary bicycle, surfboard, swimming pool, table tennis racket, tennis ball, "
        "tennis racket, training bench, treadmill, volleyball",
    ),
    # Hand-held objects
    (
        "person",
        "balloon, binoculars, camera, chainsaw, crutch, handgun, mobile phone, rifle, shotgun, "
        "stethoscope, sword, syringe, torch, weapon",
    ),
    # Seats and small vehicles, which are usually occupied
    (
        "person",
        "bench, bicycle, canoe, cart, golf cart, gondola, infant bed, jet ski, motorcycle, segway, "
        "snowmobile, stretcher, unicycle, wheelchair",
    ),
    # Depictions
    ("person", "billboard, bronze sculpture, bust, doll, picture frame, poster, sculpture"),
    # Vehicle parts and street furniture
    (_ROAD_VEHICLES, "auto part, golf cart, seat belt, vehicle registration plate"),
    (f"{_ROAD_VEHICLES}, bicycle, airplane, train", "tire, wheel"),
    (
        f"{_ROAD_VEHICLES}, traffic light, traffic sign",
        "fire hydrant, parking meter, stop sign, street light, traffic light, traffic sign",
    ),
    ("bicycle", "bicycle helmet, stationary bicycle, unicycle"),
    ("motorcycle", "helmet"),
    ("boat", "paddle, personal flotation device, submarine"),
    # Indoor objects
    (
        "bottle",
        "beer, bottle opener, cocktail, cocktail shaker, cooking spray, cosmetics, drink, "
        "hair spray, juice, milk, perfume, personal care, soap dispenser, spice rack, wine, "
        "wine glass, wine rack",
    ),
    (
        "chair",
        "bench, coffee table, desk, kitchen & dining room table, porch, stool, table, wheelchair",
    ),
    ("couch", "bench, coffee table, fireplace, pillow"),
    ("dining table", "coffee table, desk, plate, platter, serving tray, tableware, wine glass"),
    ("potted plant", "christmas tree, vase"),
    ("tv", "computer keyboard, computer mouse, desk, laptop, remote control, tablet computer"),
    # Animals' equipment, and sports gear that is used together
    ("cat", "cat furniture"),
    ("dog", "dog bed"),
    ("horse", "cart"),
    ("fish", "seafood"),
    ("snowboard", "ski"),
    ("surfboard", "paddle"),
    ("tennis racket", "tennis ball"),
    ("frisbee, skateboard, snowboard, surfboard, tennis racket", "sports equipment"),
)


@cache
def normalize_label(name: str) -> str:
    """Also drop the qualifier that some releases append, as in "Volleyball (Ball)"."""
    return normalize_class_name(re.sub(r"\(.*\)", "", name))


def find_implying_labels(inlier_classes: Iterable[str]) -> set[str]:
    """Return the normalized labels that imply an object of one of `inlier_classes`."""
    related_classes = find_overlapping_classes(inlier_classes)
    return {
        normalize_class_name(label)
        for classes, labels in IMPLICATIONS
        if not related_classes.isdisjoint(map(normalize_class_name, classes.split(", ")))
        for label in labels.split(", ")
    }
