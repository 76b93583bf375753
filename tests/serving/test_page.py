import csv
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from rlcap.data.sources.columns import Columns
from rlcap.data.sources.reading import read_source
from rlcap.data.tokenizer import MAX_CHARACTERS
from tests.serving.servers import TOKEN, form, photo, serving, until

MARKUP = "<img src=x onerror=document.title='ran'>"
TYPED = {
    "a, b.png": 'A sign says "stop, look"; nobody does.',
    "été/chat.png": "Un chat dort près du café, 猫.",
    "été/deep/chat.png": "=1+1 on a blackboard",
    f"{MARKUP}.png": MARKUP,
    "list.png": '["a", "b"]',
    "scan.tif": '-5 degrees on a "C:\\" sign',
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, served, **options):
    """The page. It must raise no error, break no policy and ask no other server."""
    with browser.new_context(**options) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Security Policy" in said.text and problems.append(said))
        own = (served.url, f"blob:{served.url}")
        page.on("request", lambda each: each.url.startswith(own) or problems.append(each.url))
        page.goto(served.url)
        yield page
        assert (problems, page.title()) == ([], "Review captions - rlcap")


def add(page, *photos):
    """Chooses photos by their names and shades."""
    expect(page.locator("#choose-photos")).to_be_enabled()
    files = [{"name": name, "mimeType": "image/png", "buffer": photo(n)} for name, n in photos]
    page.set_input_files("#photos", files)


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def download(page, file):
    """Saves the table, and gives the captions that `prepare` finds for each photo on disk."""
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").press("Enter")
    started.value.save_as(file)
    source = read_source(file, None, Columns(), file.parent / "data")
    assert (source.missing, source.empty) == ({}, [])
    return {each.path: each.references for each in source.photos}


def captions(page):
    return page.locator("textarea").evaluate_all("all => all.map(each => each.value)")


def test_a_folder_is_reviewed_by_keyboard_and_prepare_reads_the_table(browser, tmp_path):
    folder, names = tmp_path / "=holiday", [*TYPED, "right.png", "unseen.png"]
    files = {n: photo(10 + i, "TIFF" if "tif" in n else "PNG") for i, n in enumerate(names)}
    save(folder, files | {"copy.png": files["right.png"], "broken.jpg": b"no", "notes.txt": b"."})
    save(folder, {".hidden/a.png": photo(1)})
    phone = {"viewport": {"width": 360, "height": 640}, "color_scheme": "dark"}
    with serving() as served, opened(browser, served, **phone) as page:
        expect(page.locator("#choose-folder")).to_be_enabled()
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Tab")
            page.keyboard.press("Tab")
            page.keyboard.press("Enter")
        chooser.value.set_files(folder)
        expect(page.locator("#status")).to_have_text(
            "Captioned 9 photos. 1 file failed. Skipped 1 file in other formats."
        )
        assert "=holiday/broken.jpg: It is not a photo" in page.text_content("#failures")
        assert captions(page) == [f"shade {10 + i}" for i in range(8)]

        page.get_by_label("Caption of =holiday/a, b.png").focus()
        for text in TYPED.values():
            page.keyboard.press("ControlOrMeta+a")
            page.keyboard.insert_text(text)
            page.keyboard.press("Enter")
        page.keyboard.press("Enter")  # right as it is
        page.reload()
        expect(page.locator("#summary")).to_have_text("7 of 8 captions reviewed")
        assert captions(page) == [*TYPED.values(), "shade 16", "shade 17"]
        for image in page.locator("#rows img").all():
            image.scroll_into_view_if_needed()
            expect(image).to_have_js_property("naturalWidth", 32)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 31)"
        assert page.locator("textarea").first.get_attribute("maxlength") == str(MAX_CHARACTERS)

        reviewed = TYPED | {"right.png": "shade 16", "copy.png": "shade 16"}
        expected = {folder / name: [text] for name, text in reviewed.items()}
        table = tmp_path / "corrections.csv"
        assert download(page, table) == expected
        with table.open(encoding="utf-8-sig") as file:
            assert not any(cell[0] in "=+-@" for cells in csv.reader(file) for cell in cells)
        page.get_by_label("Include unreviewed").check()
        assert download(page, table) == expected | {folder / "unseen.png": ["shade 17"]}


def test_photos_of_one_name_keep_their_own_corrections(browser, tmp_path):
    save(folder := tmp_path / "both", {"one/a.png": photo(1), "two/a.png": photo(2)})
    with serving() as served, opened(browser, served) as page:
        add(page, ("a.png", 1))
        page.get_by_label("Caption of a.png").fill("the first")
        add(page, ("a.png", 2))
        expect(page.locator("textarea")).to_have_count(2)
        assert captions(page) == ["the first", "shade 2"]
        page.locator("textarea").last.fill("the second")
        page.get_by_role("button", name="Download").click()
        expect(page.locator("#downloaded")).to_contain_text("Two different photos are named a.png")

        drop = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        devtools = page.context.new_cdp_session(page)
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 9, "y": 9, "data": drop})
        expect(page.locator(".name")).to_have_text(["both/one/a.png", "both/two/a.png"])
        assert served.model.batches == [[1], [2]]
        assert download(page, tmp_path / "corrections.csv") == {
            folder / "one/a.png": ["the first"],
            folder / "two/a.png": ["the second"],
        }

        page.get_by_label("Undo the correction of both/one").click()
        page.once("dialog", lambda question: question.dismiss())
        page.get_by_label("Remove both/two").click()
        assert captions(page) == ["shade 1", "the second"]
        page.once("dialog", lambda question: question.accept())
        page.get_by_label("Remove both/two").click()
        expect(page.locator("textarea")).to_have_count(1)
        page.reload()
        expect(page.locator("#summary")).to_have_text("0 of 1 caption reviewed")
        assert page.evaluate("localStorage.length") == 0


def test_a_row_stays_in_place_while_others_arrive_after_a_429(browser):
    with serving(queued_photos=6) as served, opened(browser, served) as page:
        add(page, ("sure.png", 200))
        (text := page.get_by_label("Caption of sure.png")).fill("half a")
        uploads = [served.start_upload(999, form(b"")[:-9]) for _ in range(6)]
        until(lambda: served.queue()["photos"] == 6)
        top = text.bounding_box()["y"]
        add(page, *((f"{shade}.png", shade) for shade in (30, 250, 10, 20)))
        expect(page.locator("#waiting")).to_contain_text("busy")
        for upload in uploads:
            upload.close()
        expect(page.locator("#status")).to_have_text("Captioned 4 photos.")
        assert text.bounding_box()["y"] == pytest.approx(top, abs=3)
        page.keyboard.type(" word")
        assert captions(page) == ["shade 10", "shade 20", "shade 30", "half a word", "shade 250"]


def test_the_page_asks_for_the_token_and_puts_it_in_no_url(browser):
    with serving(TOKEN) as served, opened(browser, served) as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        for token in ("not-the-servers-token", TOKEN):
            page.get_by_label("needs its token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("#token-error")).to_contain_text("not the server's token")
        page.reload()
        add(page, ("a.png", 5))
        expect(page.locator("textarea")).to_have_value("shade 5")
        assert not any(TOKEN in url for url in urls)
