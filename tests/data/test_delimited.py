import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcap.data.sources.columns import Columns
from rlcap.data.sources.delimited import read_delimited
from rlcap.runtime.errors import UserError
from tests.data.samples import draw_photos, read, write

CLEAN = {"a.jpg": ["A dog, running", "Un café"], "b.jpg": ["A cat"]}
BODY = 'a.jpg,"A dog, running"\na.jpg,Un café\nb.jpg,A cat\n'


@pytest.fixture
def table(tmp_path):
    """Reads a text as the table beside two photos."""
    draw_photos(tmp_path, CLEAN)
    return lambda text, **columns: read(write(tmp_path / "x.csv", text), **columns)


def captions(source):
    return {photo.path.name: photo.references for photo in source.photos}


SAVED = {
    "bom and crlf": f"\ufeffimage,caption\n{BODY}".replace("\n", "\r\n"),
    "old mac": f"image,caption\n{BODY}".replace("\n", "\r"),
    "header case": f" File Name ,CAPTION\n{BODY}",
    "title": f"My photos, 2024\n,\nimage,caption\n{BODY}",
    "empty rows": f"\nimage,caption\n\n,\n{BODY} , \n",
    "no header": BODY,
    "joined": f"image,caption\n{BODY}".replace("b.jpg", "\ufeffimage,caption\nb.jpg"),
    "semicolons": "sep=;\nimage;caption;;\na.jpg;A dog, running;;\na.jpg;Un café\nb.jpg;A cat",
    "spaces": 'image, caption\na.jpg , "A dog, running"\na.jpg, Un café \nb.jpg, A cat',
    "index": ',caption,image\n0,"A dog, running",a.jpg\n1,Un café,a.jpg\n2,A cat,b.jpg',
    "wide": 'image,caption_1,caption_2\na.jpg,"A dog, running",Un café\nb.jpg,A cat',
    "json list": 'image;captions\na.jpg;["A dog, running", "Un caf\\u00e9"]\nb.jpg;["A cat"]',
    "numpy list": "image;captions\na.jpg;['A dog, running' 'Un café']\nb.jpg;['A cat']",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(table, form):
    source = table(SAVED[form])
    assert captions(source) == CLEAN
    assert not source.empty
    assert not source.missing


@given(
    st.lists(st.text("ab é犬,;|\t\n\"'\\#\u2028", max_size=12).map("x{}x".format), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_comes_back(texts, delimiter, quoting):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([("caption", "image"), *((text, "a.jpg") for text in texts)])
    records = read_delimited(out.getvalue(), Path("x.csv"), Columns())
    assert [(record.photo, record.caption) for record in records] == [("a.jpg", t) for t in texts]


def test_quotes_are_text_in_a_tsv_that_does_not_quote(table):
    source = table('image\tcaption\na.jpg\t"Stop" on a sign\nb.jpg\tA 5" nail')
    assert captions(source) == {"a.jpg": ['"Stop" on a sign'], "b.jpg": ['A 5" nail']}


def test_text_that_looks_like_something_else_stays_text(table):
    texts = ["NA", "null", "007", "=1+1", "[red]", "1e3"]
    source = table("image,caption\n" + "".join(f"a.jpg,{text}\n" for text in texts))
    assert captions(source) == {"a.jpg": texts}


def test_unusual_columns_can_be_named(table):
    text = "Bild,de,en,caption,Teil\na.jpg,Ein Hund,A dog,no,DEV"
    [photo] = table(text, image="bild", captions=["de", "en"], split="Teil").photos
    assert (photo.references, photo.split) == (["Ein Hund", "A dog"], "val")


def test_rows_without_words_are_reported_with_their_lines(table):
    source = table('image,caption\na.jpg,"Two\nlines"\nb.jpg,\nb.jpg,-\nb.jpg')
    assert captions(source) == {"a.jpg": ["Two\nlines"]}
    assert [message.split(", ")[1][:6] for message in source.empty] == [
        "line 4",
        "line 5",
        "line 6",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,caption\na.jpg,A dog, running", "line 2 has 3 cells.*double quotes"),
        ("image,caption,notes\nb.jpg,A,\nb.jpg,B,\na.jpg,A dog, running,", "line 4 has 4 cells"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat', "line 2 cannot be read"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A nail of 5"', "line 2.*a quote is left open"),
        ("image,caption\na.jpg,A dog\n,A cat", "line 3 names no photo"),
        ("Title\nBild,Titel\na.jpg,A dog", "line 2.*'Bild', 'Titel'.*--image-column"),
        ("image,text,description\na.jpg,A,B", "'text' or 'description'.*--caption-column"),
        ("1,a.jpg,A dog", "line 1: the table has no header"),
        ("image,caption,split\na.jpg,A dog,train\nb.jpg,A cat,", "line 3: the split is ''"),
        ("image,caption\na.jpg," + "a " * 3000, "line 2.*the limit is 5,000"),
        ("image,caption\na.jpg," + "a " * 300_000, "line 2.*limit"),
        ("image,caption\n", "has no captions"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:40],
)
def test_an_ambiguous_table_is_refused_with_the_line_and_the_cause(table, text, message):
    with pytest.raises(UserError, match=rf"x\.csv.*{message}"):
        table(text)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_refused_rather_than_garbled(tmp_path, encoding, line):
    (tmp_path / "x.csv").write_bytes(f"image,caption\n{BODY}".encode(encoding))
    with pytest.raises(UserError, match=f"line {line} is not UTF-8"):
        read(tmp_path / "x.csv")
