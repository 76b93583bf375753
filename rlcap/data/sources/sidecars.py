"""A text file for each photo, beside it or in another folder, with one caption on each line."""

import codecs
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.splits import split_in_path
from rlcap.data.text import MAX_ROWS, check_limit, numbered_lines, read_text
from rlcap.runtime.errors import UserError

TEXT_SUFFIXES = (".txt", ".caption")

Pairs = dict[Path, Path | None]
"""Each photo's text file, if it has one."""

_SAMPLE_FILES, _SAMPLE_BYTES = 20, 1000


def pair_beside(files: Sequence[Path]) -> Pairs:
    """Each photo's `photo.jpg.txt` or `photo.txt`. Of two suffixes, the more common one wins."""
    photos = [file for file in files if is_photo_name(file.name)]
    found = []
    for suffix in reversed(TEXT_SUFFIXES):
        texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == suffix}
        pairs = {p: text for p in photos if (text := texts.get(p) or texts.get(p.with_suffix("")))}
        if _have_words(pairs.values()):
            found.append(pairs)
    result: Pairs = dict.fromkeys(photos)
    for pairs in sorted(found, key=len):  # the last wins, which in a tie is .txt
        result.update(pairs)
    return result


def pair_across_folders(
    files: Sequence[Path], folder: Path, photos: Sequence[Path], photo_folder: Path
) -> Pairs:
    """Pairs `images/a/1.jpg` with `texts/a/1.txt`: a text's path may have one folder of its own."""
    names = {name for photo in photos for name in (photo.name, photo.stem)}
    beside = {path for photo in photos for path in (photo, photo.with_suffix(""))}
    by_folder, by_stem = defaultdict(list), defaultdict(list)
    for file in files:
        is_text = file.suffix.lower() in TEXT_SUFFIXES
        if is_text and file.stem in names and file.with_suffix("") not in beside:
            by_folder[file.parent].append(file)
    for texts in filter(_have_words, by_folder.values()):
        for text in texts:
            by_stem[text.stem].append(text)
    pairs: Pairs = {}
    owners: dict[Path, Path] = {}
    for photo in photos:
        place = photo.parent.relative_to(photo_folder)
        candidates = by_stem.get(photo.name) or by_stem.get(photo.stem, [])
        texts = [text for text in candidates if _parallel(text.parent.relative_to(folder), place)]
        if len(texts) > 1:
            raise UserError(
                f"The captions of {photo} could be in {texts[0]} or {texts[1]}. Give one folder of "
                "texts as the source, and the photos' folder with --images."
            )
        if texts and (other := owners.setdefault(texts[0], photo)).parent != photo.parent:
            raise UserError(
                f"{texts[0]} could describe {other} or {photo}. Name the photos' folder with "
                "--images, or give the texts the same subfolders as the photos."
            )
        pairs[photo] = texts[0] if texts else None
    return pairs


def read_sidecars(pairs: Pairs, folder: Path) -> Iterator[Record]:
    """A photo with no text yields an empty caption, so that it is reported."""
    for photo, file in pairs.items():
        name, text = photo.relative_to(folder).as_posix(), read_text(file) if file else ""
        check_limit(file, text.count("\n"), MAX_ROWS, "lines")
        lines = numbered_lines(text)
        for number, line in lines:
            yield Record(name, line, f"{file}, line {number}")
        if not lines:
            yield Record(name, "", str(file or photo))


def _parallel(text_folder: Path, photo_folder: Path) -> bool:
    splits = {split_in_path(text_folder), split_in_path(photo_folder)} - {None}
    own_folders = Counter(text_folder.parts) - Counter(photo_folder.parts)
    return len(splits) < 2 and own_folders.total() < 2


def _have_words(texts: Iterable[Path]) -> bool:
    """False if the first files that are not blank hold only numbers, as YOLO's label files do."""
    sample = b" ".join(islice((head for head in map(_head, texts) if head.strip()), _SAMPLE_FILES))
    return bool(sample.translate(None, b"0123456789.,+-e \t\r\n"))


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_SAMPLE_BYTES).removeprefix(codecs.BOM_UTF8)
