import socket

import pytest

from tests.commands import invoke
from tests.serving.servers import TOKEN, row, serving


@pytest.fixture(scope="module")
def served():
    with serving() as served:
        yield served


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9"}, 200),  # as through an SSH tunnel
        ({"host": "[::1]:9", "origin": "http://[::1]:9"}, 200),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "other.example", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "127.0.0.1.other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:9"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
    ],
)
def test_other_sites_are_refused(served, headers, status):
    answer = served.caption(1, headers=headers)
    assert answer.status_code == status
    assert not any(name.startswith("access-control") for name in answer.headers)
    assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]


def test_another_site_may_link_to_the_page_but_not_frame_it(served):
    for dest, status in {"document": 200, "iframe": 403, "script": 403}.items():
        headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": dest}
        assert served.client.get("/", headers=headers).status_code == status


def test_only_the_pages_own_files_are_served(served):
    for path in ("/docs", "/redoc", "/openapi.json", "/page/..%2Fapp.py", "/page/absent.js"):
        assert served.client.get(path).status_code == 404


def test_with_a_token_only_its_holders_get_captions_under_any_name():
    with serving(TOKEN) as served:
        for value in ("", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN, "Bearer é".encode()):
            assert served.caption(1, headers={"authorization": value}).status_code == 401
        assert served.caption(1, params={"token": TOKEN}).status_code == 401
        assert served.client.get("/info").status_code == 401
        assert served.client.post("/preview").status_code == 401
        assert served.model.batches == []
        headers = {"authorization": f"Bearer {TOKEN}", "host": "captions.example"}
        assert served.caption(1, headers=headers).json() == [row("0", 1)]
        assert served.client.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("host", "token", "message"),
    [("0.0.0.0", "", "needs a token"), ("::", "", "needs a token"), ("127.0.0.1", "tiny", "16")],
)
def test_the_start_is_refused_without_a_good_token(host, token, message, monkeypatch):
    monkeypatch.setenv("RLCAP_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    done = invoke("serve", "absent", "--host", host)
    assert (done.exit_code, message in done.stderr, "RLCAP_TOKEN" in done.stderr) == (2, True, True)
    assert "tiny" not in done.output


def test_a_port_in_use_is_reported_before_the_model_is_opened():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = invoke("serve", "absent", "--port", port := taken.getsockname()[1])
    assert done.exit_code == 2
    assert f"port {port}: address already in use. Choose another --port" in done.stderr
