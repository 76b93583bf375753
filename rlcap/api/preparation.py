"""`prepare`: from photos and captions to a dataset that training can read."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from rlcap.api.encoder_choice import choose_encoder, choose_image_text_model, pin_both
from rlcap.api.encoding import embed_words, encode_new
from rlcap.data.copies import compute_signatures, with_groups
from rlcap.data.digests import digest_files
from rlcap.data.downloads import ARCHIVES, download
from rlcap.data.embedded import file_on_disk
from rlcap.data.feature_cache import EmbeddingCache, FeatureCache
from rlcap.data.photos import PhotoError
from rlcap.data.records import CaptionedPhoto
from rlcap.data.skipped import SkippedPhotos, listing
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.drawn import draw_scenes
from rlcap.data.sources.reading import Source, read_source
from rlcap.data.splits import assign_splits, resolve_leaks, take_subset
from rlcap.data.store import SPLITS, TABLE, UNCAPTIONED, Dataset, write_dataset
from rlcap.data.summary import summarise
from rlcap.data.tokenizer import Unit
from rlcap.data.uncaptioned import list_uncaptioned, without_copies
from rlcap.data.units import check_unit
from rlcap.models.encoder_names import (
    NO_IMAGE_TEXT_MODEL,
    is_siglip,
    lacks_word_embeddings,
    short_name,
)
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import DATASET

NAMES = ("scenes", *ARCHIVES)


def prepare(
    source: PathLike,
    out: PathLike,
    *,
    images: PathLike | None = None,
    encoder: str | None = None,
    uncaptioned: PathLike | None = None,
    image_text_model: str | None = None,
    unit: Unit = "word",
    image_column: str | None = None,
    caption_columns: str | Sequence[str] = (),
    split_column: str | None = None,
    subset: tuple[int, int] | None = None,
    max_skipped: int | None = None,
    address: str | None = None,
    only_split: str | None = None,
) -> dict[str, Any]:
    """Builds the dataset `out`, or brings it up to date, and returns its summary.

    `source` is a folder, a caption file, or one of `scenes`, `flickr8k` and `coco`. `images` is
    the photos' folder, where that is elsewhere. `subset` keeps only so many training and
    validation photos. Over `max_skipped` missing or broken photos stop the run. With the
    `address` of a Ray cluster, its nodes encode the photos. Without an `encoder`, a new dataset
    gets `smolvlm`, and an existing one keeps its own. `only_split` keeps one split, which is
    all of a source that gives none.

    `uncaptioned` is a folder of further photos for adversarial rounds. `image_text_model` is the
    SigLIP model that judges how well a caption matches its photo, or "none".
    """
    folder = Folder.at(out)
    origin = _origin(source, folder)
    photo_folder = None if images is None else _absolute(images)
    if photo_folder and not photo_folder.is_dir():
        raise UserError(f"{images} is not a folder. Give the photos' folder with --images.")
    extra_folder = None if uncaptioned is None else _absolute(uncaptioned)
    if extra_folder and not extra_folder.exists():
        raise UserError(f"{uncaptioned} does not exist. Give --uncaptioned a folder of photos.")
    captions = [caption_columns] if isinstance(caption_columns, str) else caption_columns

    with folder.claim(DATASET):
        earlier = Dataset(folder.address) if folder.has(TABLE) else None
        encoder = choose_encoder(encoder, earlier)
        given = NO_IMAGE_TEXT_MODEL if only_split else image_text_model
        image_text_model = choose_image_text_model(given, encoder, earlier)
        found = _read(origin, photo_folder, Columns(image_column, captions, split_column), folder)
        check_unit(found.photos, unit)
        extra = list_uncaptioned(str(extra_folder)) if extra_folder else []
        skipped = SkippedPhotos(len(found.photos) + len(found.missing), max_skipped, len(extra))
        photos = _with_digests([*found.photos, *extra], found.missing, folder, skipped)
        if earlier:
            _check_related(earlier, [photo for photo in photos if photo.references])
        encoder, image_text_model = pin_both(encoder, image_text_model)
        _report_cleaning(found)
        _report("Rows with no caption, skipped", found.empty)
        _report("Photos that are missing, skipped", skipped.reasons)
        photos = _with_signatures(photos, earlier, skipped)
        extra = [photo for photo in photos if photo.split == UNCAPTIONED]
        captioned, leaks = resolve_leaks(with_groups([p for p in photos if p.split != UNCAPTIONED]))
        leaked = [", ".join(f"{p.path} ({p.split})" for p in group) for group in leaks]
        _report("Copies in different splits, of which only the held-out ones are used", leaked)
        photos = _choose_photos(captioned, subset, only_split)
        photos += _choose_uncaptioned(extra, [*photos, *captioned], earlier)
        caches = {encoder: FeatureCache(folder, encoder, earlier)}
        if image_text_model not in (encoder, NO_IMAGE_TEXT_MODEL):
            caches[image_text_model] = EmbeddingCache(folder, image_text_model, earlier)
        for name, cache in caches.items():
            encode_new(photos, name, cache, address)
        _store(photos, list(caches.values()), folder, earlier, encoder, image_text_model, unit)
        dataset = Dataset(out)
        return summarise(dataset) | {
            "encoder": short_name(encoder),
            "image_text_model": None
            if dataset.embeddings is None
            else short_name(image_text_model),
            "encoded": caches[encoder].added,
            "skipped_images": len(skipped.reasons),
            "skipped_captions": skipped.captions + len(found.empty) + found.flagged,
            "flagged_captions": found.flagged,
            "marked_captions": found.markers.total(),
            "skipped": [*skipped.reasons, *found.empty],
            "leaks": leaked,
        }


def _absolute(path: PathLike) -> Path:
    """A symlink to a file is not resolved, since the photos are beside the link."""
    path = Path(path).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _origin(source: PathLike, folder: Folder) -> Path | str:
    """A path or a name. The path wins, unless it is a dataset, as after `scenes --out scenes`."""
    if "://" in str(source):
        raise UserError(f"{source} is not on this machine. Copy or mount the photos and captions.")
    path = _absolute(source)
    is_dataset = str(path) == folder.path or (path / TABLE).exists()
    if str(source) in NAMES and (is_dataset or not path.exists()):
        return str(source)
    if not path.exists():
        raise UserError(
            f"{source} does not exist. Give a folder, a caption file, or one of {', '.join(NAMES)}."
        )
    if (path / TABLE).exists():
        raise UserError(f"{source} is a prepared dataset already. Give it to `train` with --data.")
    return path


def _read(origin: Path | str, images: Path | None, columns: Columns, folder: Folder) -> Source:
    if origin == "scenes":
        return Source(draw_scenes(folder.workspace() / "photos"))
    path = download(origin) if isinstance(origin, str) else origin
    return read_source(path, images, columns, Path(folder.workspace().path))


def _with_digests(
    found: Sequence[CaptionedPhoto],
    missing: Mapping[str, int],
    folder: Folder,
    skipped: SkippedPhotos,
) -> list[CaptionedPhoto]:
    for reason, captions in missing.items():
        skipped.add(reason, captions)
    skipped.check("Give the photos' folder with --images, or check the names.")
    digests = digest_files([photo.path for photo in found], folder)
    photos = []
    for photo in found:
        if isinstance(digest := digests[photo.path], str):
            photos.append(photo._replace(digest=digest))
        else:
            skipped.add(f"{photo.path}: {digest.strerror or digest}.", len(photo.references))
    skipped.check("Check the photos' permissions.")
    return photos


def _check_related(earlier: Dataset, photos: Sequence[CaptionedPhoto]) -> None:
    """Refuses to overwrite a dataset that has no photo in common with the source."""
    known = {*earlier.table["digest"].to_pylist(), *earlier.table["path"].to_pylist()}
    if not any(photo.digest in known or str(photo.path) in known for photo in photos):
        raise UserError(
            f"{earlier.folder} is a dataset of other photos. Delete it, or choose another folder."
        )


def _with_signatures(
    photos: list[CaptionedPhoto], earlier: Dataset | None, skipped: SkippedPhotos
) -> list[CaptionedPhoto]:
    """This is the first time that a photo is decoded, so broken ones are skipped here."""
    known = {}
    if earlier and earlier.has_signatures:
        known = dict(
            zip(*earlier.table.select(["digest", "signature"]).to_pydict().values(), strict=True)
        )
    signatures, readable, missing = compute_signatures(photos, known), [], len(skipped.reasons)
    for photo in photos:
        if isinstance(signature := signatures[photo.digest], PhotoError):
            skipped.add(str(PhotoError(photo.path, signature.reason)), len(photo.references))
        else:
            readable.append(photo._replace(signature=signature))
    skipped.check("Check that the photos were copied whole.")
    _report("Photos that are broken, skipped", skipped.reasons[missing:])
    return readable


def _choose_photos(
    photos: list[CaptionedPhoto], subset: tuple[int, int] | None, only_split: str | None
) -> list[CaptionedPhoto]:
    if only_split in SPLITS and photos[0].split is None:
        return [photo._replace(split=only_split) for photo in photos]
    photos, notes = assign_splits(photos)
    for note in notes:
        say(note)
    if subset:
        photos = take_subset(photos, *subset)
    if only_split and not (photos := [photo for photo in photos if photo.split == only_split]):
        raise UserError(
            f"The source has no photos in split {only_split!r}. Choose another --split."
        )
    return photos


def _choose_uncaptioned(
    found: Sequence[CaptionedPhoto], captioned: Sequence[CaptionedPhoto], earlier: Dataset | None
) -> list[CaptionedPhoto]:
    if not found:
        stored = earlier.column("digest", earlier.uncaptioned_rows) if earlier else []
        if earlier and (count := len(set(stored) - {photo.digest for photo in captioned})):
            raise UserError(
                f"{earlier.folder} has {count:,} uncaptioned photos, which this command would "
                "remove. Give --uncaptioned again, or choose another folder."
            )
        return []
    kept = without_copies(found, [photo for photo in captioned if photo.split != "unused"])
    if copies := len(found) - len(kept):
        say(f"Left out {copies:,} uncaptioned photos that are copies of others in the dataset.")
    return kept


def _store(
    photos: Sequence[CaptionedPhoto],
    caches: Sequence[FeatureCache],
    folder: Folder,
    earlier: Dataset | None,
    encoder: str,
    image_text_model: str,
    unit: Unit,
) -> None:
    """Writes the table unless it is up to date. Rows are sorted by split and path."""
    photos = sorted(photos, key=lambda photo: (SPLITS.index(photo.split), str(photo.path)))
    root = os.path.commonpath(
        {file_on_disk(photo.path).parent for photo in photos if photo.references}
    )
    columns: dict[str, list[Any]] = {
        "id": [photo.id or photo.path.relative_to(root).as_posix() for photo in photos],
        "path": [str(photo.path) for photo in photos],
        "split": [photo.split for photo in photos],
        "references": [photo.references for photo in photos],
        "digest": [photo.digest for photo in photos],
        "signature": [photo.signature for photo in photos],
    }
    stored = earlier.table.select(list(columns)).to_pydict() if earlier else None
    stored_settings = (earlier.unit, earlier.image_text_model) if earlier else None
    is_current = (stored_settings, stored) == ((unit, image_text_model), columns)
    if not is_current or (earlier and lacks_word_embeddings(earlier)):
        embed = partial(embed_words, encoder, earlier) if is_siglip(encoder) else None
        with ExitStack() as stack:
            stacked = (stack.enter_context(cache.stacked(columns["digest"])) for cache in caches)
            vectors, grids, *embeddings = chain.from_iterable(stacked)
            contents = columns, vectors, grids, encoder, unit, image_text_model
            write_dataset(folder, *contents, *embeddings, embed_words=embed)
    caches[0].clear()


def _report_cleaning(source: Source) -> None:
    if source.markers:
        kinds = "; ".join(markers for markers, _ in source.markers.most_common(3))
        say(f"Removed start and end markers ({kinds}) from {source.markers.total():,} captions.")
    if source.flagged:
        say(f"Skipped {source.flagged:,} captions that are flagged as rejected or precanned.")


def _report(heading: str, items: Sequence[str]) -> None:
    if items:
        say(f"{heading} ({len(items):,}):{listing(items)}")
