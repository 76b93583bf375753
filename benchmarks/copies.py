"""How often different photos count as copies, and how many altered copies are found."""

import io
import itertools
import random
import string
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont

from rlcap.data.near_copies import SIGNATURE_BYTES, copy_groups, find_copies, signature
from rlcap.data.photos import PhotoLike, find_photos
from rlcap.data.scenes import scenes

Picture = Path | Callable[[], Image.Image]

COLOURS = [
    *("red", "darkred", "orange", "gold", "green", "olive", "teal", "skyblue"),
    *("royalblue", "navy", "purple", "pink", "beige", "silver", "gray", "black"),
]
SIDE = 400


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--altered", default=100, help="How many photos of each set to alter.")
@click.option("--search", default=0, help="Also time the search on this many random signatures.")
def main(data: Path, altered: int, search: int) -> None:
    """Print a Markdown table. DATA holds the folders flickr8k and coco-sample."""
    columns, notes = {}, []
    for name, pictures in picture_sets(data).items():
        signatures = _signatures(each if isinstance(each, Path) else each() for each in pictures)
        pairs = _matching_pairs(signatures)
        notes += [f"{name}: {_label(pictures[a])} = {_label(pictures[b])}" for a, b in pairs[:10]]
        rows = random.Random(0).sample(range(len(pictures)), min(altered, len(pictures)))
        found = dict.fromkeys(ALTERATIONS, 0)
        for row in rows:
            image = opened(pictures[row])
            copies = _signatures(alter(image) for alter in ALTERATIONS.values())
            for kind, hit in zip(found, find_copies(copies, signatures[[row]]), strict=True):
                found[kind] += int(hit)
        columns[name] = {
            "photos": f"{len(pictures):,}",
            "pairs counted as copies": f"{len(pairs):,}",
            "photos altered": str(len(rows)),
        } | {f"found: {kind}": f"{hits / len(rows):.0%}" for kind, hits in found.items()}

    click.echo(f"| | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for row_name in next(iter(columns.values())):
        click.echo(f"| {row_name} | {' | '.join(each[row_name] for each in columns.values())} |")
    click.echo("\n".join(["\nPairs counted as copies, up to 10 for each set:", *notes]))
    if search:
        signatures = np.random.default_rng(0).integers(0, 256, (search, SIGNATURE_BYTES), np.uint8)
        start = time.process_time()
        copy_groups(signatures)
        click.echo(f"\nGrouping {search:,} signatures: {time.process_time() - start:.1f} CPU s")


def picture_sets(data: Path) -> dict[str, list[Picture]]:
    """Every two drawn pictures of a set are different. Flickr8k has a few true duplicates."""
    placements = [(0, 1.0), (0.01, 1.0), (0.03, 1.0), (0, 1.03), (0, 1.08)]
    placements += [(-0.01, 1.0), (-0.03, 1.0), (0, 0.97), (0, 0.92), (0.02, 1.03)]
    styles = list(itertools.product(COLOURS, range(12)))
    levels = range(15, 256, 60)
    return {
        "Flickr8k": [*find_photos([data / "flickr8k"])],
        "COCO": [*find_photos([data / "coco-sample"])],
        "scenes": [scene.draw for split in scenes().values() for scene in split],
        "mugs": [partial(mug, colour, *place) for colour in COLOURS for place in placements],
        "shirts, 20% print": [partial(shirt, *style, width=0.2) for style in styles],
        "shirts, 10% print": [partial(shirt, *style, width=0.1) for style in styles],
        "text": [partial(draw, seed) for draw in (document, screenshot) for seed in range(100)],
        "near-blank": [
            *(partial(flat, colour) for colour in itertools.product(levels, repeat=3)),
            *(partial(flat, (level,) * 3) for level in range(5, 256, 20)),
            *(partial(speck, column, row) for column in range(1, 8) for row in range(1, 8)),
        ],
    }


def opened(picture: Picture) -> Image.Image:
    return Image.open(picture).convert("RGB") if isinstance(picture, Path) else picture()


def mug(colour: str, shift: float = 0, scale: float = 1) -> Image.Image:
    """A mug on white, moved to the right by a share of the picture's width."""

    def box(*corners: float) -> list[float]:
        offsets = (0.5 + shift, 0.5) * 2
        return [2 * SIDE * (at + scale * x) for at, x in zip(offsets, corners, strict=True)]

    image = Image.new("RGB", (2 * SIDE, 2 * SIDE), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse(box(-0.26, 0.2, 0.22, 0.28), "gainsboro")
    draw.ellipse(box(0.05, -0.13, 0.31, 0.14), outline=colour, width=round(32 * scale))
    draw.rounded_rectangle(box(-0.22, -0.23, 0.16, 0.24), 24, colour)
    draw.ellipse(box(-0.22, -0.27, 0.16, -0.18), "whitesmoke", colour, 6)
    return image.reduce(2)


def shirt(colour: str, seed: int, width: float) -> Image.Image:
    """A shirt on white. Its print is three letters, about `width` of the picture wide."""
    image = Image.new("RGB", (SIDE, SIDE), "white")
    draw = ImageDraw.Draw(image)
    half = [(30, 60), (80, 50), (170, 120), (135, 170), (95, 145), (95, 360)]
    draw.polygon([(200 + x, y) for x, y in half] + [(200 - x, y) for x, y in half[::-1]], colour)
    ink = "white" if np.asarray(image.convert("L"))[200, 200] < 140 else "black"
    letters = "".join(random.Random(seed).choices(string.ascii_uppercase, k=3))
    draw.text((235, 140), letters, ink, ImageFont.load_default(220 * width), "mm", stroke_width=1)
    return image


def document(seed: int) -> Image.Image:
    image = Image.new("RGB", (SIDE, 560), "white")
    draw = ImageDraw.Draw(image)
    draw.text((40, 30), "Monthly report", "black", ImageFont.load_default(24))
    draw.text((40, 90), _text(seed, lines=14), "black", ImageFont.load_default(11), spacing=16)
    return image


def screenshot(seed: int) -> Image.Image:
    image = Image.new("RGB", (560, SIDE), "whitesmoke")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 560, 40), "navy")
    draw.rectangle((0, 40, 110, SIDE), "slategray")
    draw.rounded_rectangle((440, 340, 530, 375), 6, "green")
    draw.text((130, 70), _text(seed, lines=5), "black", ImageFont.load_default(13), spacing=14)
    return image


def flat(colour: tuple[int, ...]) -> Image.Image:
    return Image.new("RGB", (SIDE, SIDE), colour)


def speck(column: int, row: int) -> Image.Image:
    """A white picture with one gray dot, 3% of the picture wide."""
    image = flat((255, 255, 255))
    ImageDraw.Draw(image).circle((column * SIDE / 8, row * SIDE / 8), 6, "gray")
    return image


def _text(seed: int, lines: int) -> str:
    rng = random.Random(seed)
    return "\n".join(
        "".join(rng.choices(string.ascii_lowercase + " " * 5, k=55)) for _ in range(lines)
    )


def resized(
    image: Image.Image, factor: float, method: Image.Resampling = Image.Resampling.LANCZOS
) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), method)


def saved(image: Image.Image, file_format: str, **options: object) -> io.BytesIO:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    file.seek(0)
    return file


def with_exif_rotation(image: Image.Image) -> io.BytesIO:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=90, exif=exif)


ALTERATIONS: dict[str, Callable[[Image.Image], PhotoLike]] = {
    "PNG": lambda image: saved(image, "PNG", compress_level=0),
    "JPEG 75": lambda image: saved(image, "JPEG", quality=75),
    "JPEG 50": lambda image: saved(image, "JPEG", quality=50),
    "WebP 75": lambda image: saved(image, "WEBP", quality=75, method=0),
    "EXIF rotation": with_exif_rotation,
    "4x size": lambda image: resized(image, 4, Image.Resampling.BILINEAR),
    "1/2 size": lambda image: resized(image, 1 / 2),
    "1/4 size": lambda image: resized(image, 1 / 4),
    "200x200, JPEG 75": lambda image: saved(image.resize((200, 200)), "JPEG", quality=75),
    "1/2 size, JPEG 50": lambda image: saved(resized(image, 1 / 2), "JPEG", quality=50),
    "1/4 size, JPEG 75": lambda image: saved(resized(image, 1 / 4), "JPEG", quality=75),
    "1/4 size, JPEG 50": lambda image: saved(resized(image, 1 / 4), "JPEG", quality=50),
}


def _signatures(photos: Iterable[PhotoLike]) -> np.ndarray:
    return np.stack([np.frombuffer(signature(photo), np.uint8) for photo in photos])


def _matching_pairs(signatures: np.ndarray) -> list[tuple[int, int]]:
    labels = copy_groups(signatures)
    return [
        (int(first), int(second))
        for label in np.flatnonzero(np.bincount(labels) > 1)
        for first, second in itertools.combinations(np.flatnonzero(labels == label), 2)
        if find_copies(signatures[[first]], signatures[[second]])[0]
    ]


def _label(picture: Picture) -> str:
    if isinstance(picture, partial):
        return f"{picture.func.__name__}{picture.args}"
    return picture.name if isinstance(picture, Path) else repr(picture)


if __name__ == "__main__":
    main()
