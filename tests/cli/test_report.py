import io
import json
import re
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image, ImageStat
from playwright.sync_api import sync_playwright

from rlcap.report.events import write_events
from rlcap.storage.folder import Folder
from tests.commands import invoke

MARKUP = "<script>document.title = 'ran'</script><img src=x>"


def test_the_report_opens_offline_in_a_browser_and_escapes_the_users_text(search, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    copy = shutil.copytree(search, tmp_path / "run")
    result = json.loads((copy / "result.json").read_text())
    result["gallery"]["worst"][0] |= {
        "path": "<b>gone.png",
        "after": MARKUP,
        "references": [MARKUP],
    }
    (copy / "result.json").write_text(json.dumps(result))
    address = Path(invoke("report", copy).stdout.strip()).as_uri()

    with sync_playwright() as playwright:
        browser, requests = playwright.chromium.launch(executable_path=chromium), []
        page = browser.new_page(offline=True, viewport={"width": 360, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert (requests, page.title()) == ([address], "rlcap: run")
        assert page.locator("figure").count() == 6
        assert page.locator("figure img").count() == 5
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        scales = page.locator(".plots img").evaluate_all(
            "all => all.map(i => i.width / i.naturalWidth)"
        )
        assert len(scales) >= 2 + 6
        assert min(scales) > 0.9, "a plot's text is too small to read"
        edges = page.locator("td").evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().right)"
        )
        assert max(*edges, page.evaluate("document.documentElement.scrollWidth")) <= 360
        assert page.inner_text("body").count(MARKUP) == 2
        assert "<b>gone.png" in page.inner_text("body")
        assert f"{result['score']:.3f}" in page.inner_text("tr.best")
        assert re.search("ties with trial|The lead over trial", page.inner_text("#findings"))
        assert page.locator("#effects td").first.inner_text() == "G's pre-training epochs"

        light = Image.open(io.BytesIO(page.locator(".plots img").first.screenshot())).convert("L")
        page.emulate_media(color_scheme="dark")
        dark = Image.open(io.BytesIO(page.locator(".plots img").first.screenshot())).convert("L")
        assert ImageStat.Stat(dark).median[0] < 40 < 215 < ImageStat.Stat(light).median[0]
        assert dark.getextrema()[1] > 215, "the plot's ink is not light"


def test_the_dashboard_serves_curves_settings_and_photos_on_loopback(search, tmp_path):
    search = shutil.copytree(search, tmp_path / "run")
    command = [sys.executable, "-m", "rlcap", "dashboard", search, "--port", "0"]
    history = json.loads((search / "trials/2/history.json").read_text())
    expected = [record["val/CIDEr"] for record in history if "captions" in record]
    # By default, TensorBoard would keep the pictures of only ten epochs.
    later = [history[-1] | {"best": 1}] * 5
    write_events(Folder.at(search / "trials/2"), later, len(history) + 1, ["gone.png"], {})
    expected += [record["val/CIDEr"] for record in later]
    assert len(expected) > 10
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            plugins, trial = f"{address}data/plugin", "run=trials/2/events"
            points = wait_for(f"{plugins}/scalars/scalars?{trial}&tag=val/CIDEr", len(expected))
            sheets = wait_for(f"{plugins}/images/images?{trial}&tag=samples/photos", len(expected))
            with urllib.request.urlopen(f"{plugins}/hparams/experiment?request=%7B%7D") as response:
                columns = [each["name"] for each in json.load(response)["hparamInfos"]]
        finally:
            server.kill()
    assert [value for _, _, value in points] == pytest.approx(expected)
    assert len(sheets) == len(expected)
    assert sorted(columns) == ["G pre", "policy.learning_rate"]


def wait_for(query, count):
    for _ in range(100):
        time.sleep(0.2)
        with suppress(urllib.error.HTTPError), urllib.request.urlopen(query) as response:
            if len(points := json.load(response)) == count:
                return points
    return []
