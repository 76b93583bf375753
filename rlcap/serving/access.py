"""Decides who may use the server: no other site's page, and with a token only its holders."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

TOKEN_VARIABLE = "RLCAP_TOKEN"
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_host(headers: Headers) -> None:
    """Refuses DNS rebinding, in which another site points its own name at this machine."""
    host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
    if not is_loopback(host):
        raise HTTPException(
            403,
            "Without a token, this server answers only as localhost or a loopback address. "
            f"To use another name, start it with {TOKEN_VARIABLE} set.",
        )


def check_site(request: Request) -> None:
    """Refuses what another site's page sends, except a link to the review page.

    Browsers send Sec-Fetch-Site only to HTTPS and loopback addresses, and Origin with every POST.
    """
    headers, is_page = request.headers, (request.method, request.scope["path"]) == ("GET", "/")
    if site := headers.get("sec-fetch-site"):
        is_link = is_page and headers.get("sec-fetch-dest") == "document"
        allowed = site in ("same-origin", "none") or is_link
    else:
        host = headers.get("host")
        allowed = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
    if not allowed:
        raise HTTPException(403, "Other sites' pages cannot use this server.")


def check_token(headers: Headers, token: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
        raise HTTPException(
            401,
            f"Send the server's {TOKEN_VARIABLE} in the header: Authorization: Bearer TOKEN",
            {"WWW-Authenticate": "Bearer"},
        )
