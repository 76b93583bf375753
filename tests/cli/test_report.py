import json
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from rlcap.report.ranking import effects
from rlcap.report.wording import findings
from tests.commands import invoke

MARKUP = "<script>document.title = 'ran'</script><img src=x>"


def test_the_report_opens_in_a_browser_by_itself_and_keeps_users_text_as_text(search, tmp_path):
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
        page = browser.new_page(offline=True, viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert (requests, page.title()) == ([address], "rlcap: run")
        assert page.locator("figure").count() == 6
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert (len(widths), all(widths)) == (2 + 5, True)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.inner_text("body").count(MARKUP) == 2
        assert "<b>gone.png" in page.inner_text("body")
        assert f"{result['score']:.3f}" in page.inner_text("tr.best")
        assert "The lead over trial" in page.inner_text("#findings")
        assert page.locator("#effects td").first.inner_text() == "G's pre-training epochs"


def test_a_settings_effect_is_the_gap_between_its_values_means():
    rows = [("a", 1, 0.1), ("a", 2, 0.3), ("b", 3, 0.3), ("b", 4, 0.5), ("a", 5, 0.8), ("b", 6, 1)]
    trials = [{"settings": {"kind": k, "size": n}, "score": score} for k, n, score in rows]
    assert list(effects(trials).items()) == [
        ("size", pytest.approx(0.7)),
        ("kind", pytest.approx(0.2)),
    ]


@pytest.mark.parametrize(("low", "judged"), [(0.01, "more than noise"), (-0.01, "within noise")])
def test_a_lead_counts_only_if_its_interval_is_above_zero(low, judged):
    lead = {"difference": 0.03, "interval": [low, 0.05]}
    second = {"trial": 2, "status": "done", "score": 1, "seconds_alone": 25, "lead": lead}
    first, *cheaper = findings({"trial": 1, "trials": [{"seconds_alone": 100}, second]})
    assert first.endswith(f"{judged}.")
    assert ["25% of its training time" in each for each in cheaper] == [True] * (low < 0)


def test_the_dashboard_serves_curves_settings_and_photos_on_loopback(search):
    command = [sys.executable, "-m", "rlcap", "dashboard", search, "--port", "0"]
    history = json.loads((search / "trials/2/history.json").read_text())
    expected = [record["val/CIDEr"] for record in history if "captions" in record]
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
