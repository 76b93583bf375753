"""The built-in dataset: two coloured shapes side by side or one above the other, on scribbles.

A caption has to bind a size and a colour to each shape and get their relation right. No two scenes
have the same content, so no validation or test scene is seen in training.
"""

import itertools
import math
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw

SPLIT_SIZES = {"train": 1200, "val": 150, "test": 150}

COLOURS = {
    "red": (215, 35, 35),
    "green": (35, 160, 55),
    "blue": (35, 75, 220),
    "yellow": (245, 215, 20),
    "purple": (145, 45, 185),
    "black": (20, 20, 20),
}
RADII = {"small": (19, 24), "large": (41, 48)}
SYNONYMS = {"small": "little", "large": "big"}
# Each outline as (angle in degrees from straight up, distance in radii) around its centre.
OUTLINES = {
    "circle": [(angle, 0.95) for angle in range(0, 360, 6)],
    "square": [(45 + 90 * corner, 1.15) for corner in range(4)],
    "triangle": [(120 * corner, 1.1) for corner in range(3)],
    "hexagon": [(60 * corner, 1.05) for corner in range(6)],
    "star": [(36 * corner, 0.45 if corner % 2 else 1.1) for corner in range(10)],
    "cross": [
        (90 * arm + angle, distance)
        for arm in range(4)
        for angle, distance in ((-17, 1.05), (17, 1.05), (45, 0.43))
    ],
}
# The first shape's position relative to the second, the reverse, and each one's own position.
RELATIONS = {
    "row": ("to the left of", "to the right of", "on the left", "on the right"),
    "column": ("above", "below", "at the top", "at the bottom"),
}

_SIDE = 224
_SCRIBBLES = 3  # lines in the shapes' own colours, which a model has to learn to ignore
_OVERSAMPLING = 2  # drawn large and reduced, which smooths the edges


@dataclass(frozen=True)
class Shape:
    size: str
    colour: str
    kind: str

    def __str__(self) -> str:
        return f"{self.size} {self.colour} {self.kind}"

    def reworded(self) -> str:
        return f"{SYNONYMS[self.size]} {self.colour} {self.kind}"


@dataclass(frozen=True)
class Scene:
    first: Shape
    """The left or upper shape."""
    second: Shape
    layout: str

    @property
    def name(self) -> str:
        return f"{self.first} {self.layout} {self.second}".replace(" ", "-")

    def captions(self) -> tuple[str, ...]:
        first, second = self.first, self.second
        forward, backward, first_place, second_place = RELATIONS[self.layout]
        return (
            f"A {first} {forward} a {second}.",
            f"A {second} {backward} a {first}.",
            f"A {first.reworded()} is {forward} a {second.reworded()}.",
            f"There is a {second.reworded()} {backward} a {first}.",
            f"A {first} {first_place} and a {second} {second_place}.",
        )

    def draw(self) -> Image.Image:
        rng = random.Random(self.name)
        background = tuple(rng.randint(215, 245) for _ in range(3))
        image = Image.new("RGB", (_SIDE * _OVERSAMPLING,) * 2, background)
        for _ in range(_SCRIBBLES):
            ends = [rng.uniform(0, image.width) for _ in range(4)]
            ImageDraw.Draw(image).line(ends, rng.choice([*COLOURS.values()]), _OVERSAMPLING)
        for shape, along in ((self.first, _SIDE / 4), (self.second, 3 * _SIDE / 4)):
            x, y = along + rng.uniform(-4, 4), _SIDE / 2 + rng.uniform(-22, 22)
            if self.layout == "column":
                x, y = y, x
            radius, tilt = rng.uniform(*RADII[shape.size]), rng.uniform(-10, 10)
            corners = [
                (
                    _OVERSAMPLING * (x + radius * distance * math.sin(math.radians(angle + tilt))),
                    _OVERSAMPLING * (y - radius * distance * math.cos(math.radians(angle + tilt))),
                )
                for angle, distance in OUTLINES[shape.kind]
            ]
            ImageDraw.Draw(image).polygon(corners, fill=COLOURS[shape.colour])
        return image.reduce(_OVERSAMPLING)


def scenes() -> dict[str, list[Scene]]:
    """The scenes of each split, the same on every machine."""
    shapes = list(itertools.starmap(Shape, itertools.product(RADII, COLOURS, OUTLINES)))
    every = [
        Scene(first, second, layout)
        for first, second in itertools.permutations(shapes, 2)
        for layout in RELATIONS
    ]
    random.Random(0).shuffle(every)
    remaining = iter(every)
    return {split: list(itertools.islice(remaining, size)) for split, size in SPLIT_SIZES.items()}
