"""A client for the Materials Project's REST service.

`mp-api` needs Python 3.12, and pymatgen's client gives no database version.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from eform.errors import InputError, one_line

log = logging.getLogger(__name__)
ENDPOINT = "https://api.materialsproject.org/"
PAGE_ROWS = 500  # the service allows 1,000
TIMEOUTS = (5, 120)  # seconds to connect, and between two pieces
RETRIES, BACKOFF = 4, 1.0  # pauses of 0, 2, 4 and 8 seconds, unless the service names its own
BUSY = (429, 502, 504)
REASON_LENGTH = 300
LEGACY_IDS = {"id_format": "legacy"}  # mp-149, as papers and stored work have it, not mp-aaaaaaft
Document = dict[str, Any]


def query(route: str, parameters: Mapping[str, str]) -> list[Document]:
    """Every document of a search, such as `materials/thermo`, which refuses unknown parameters."""
    documents: list[Document] = []
    with _session() as session:
        while True:
            paging = {"_limit": str(PAGE_ROWS), "_skip": str(len(documents))}
            page = _get(session, route.strip("/") + "/", {**parameters, **paging, **LEGACY_IDS})
            try:
                documents += page["data"]
                if len(documents) >= page["meta"]["total_doc"]:
                    return documents
            except (KeyError, TypeError) as error:
                raise _failure(f"its reply is not a page of documents ({error!r})") from error
            if not page["data"]:
                raise _failure(f"its reply ended after {len(documents)} entries")


def database_version() -> str | None:
    """The release that is being served. A query is still worth keeping without it."""
    with _session() as session:
        try:
            return str(_get(session, "heartbeat", {})["db_version"])
        except (InputError, KeyError, TypeError) as error:
            log.warning("The Materials Project gave no database version: %s", one_line(error))
            return None


def _session() -> requests.Session:
    key = os.environ.get("MP_API_KEY", "").strip()
    if not key:
        raise InputError("a query of the Materials Project needs your key in MP_API_KEY")
    if not (key.isascii() and key.isprintable()):
        # requests would print the key in its own error.
        raise InputError("MP_API_KEY holds a character that no key has: copy it again")
    session = requests.Session()
    session.headers["X-API-KEY"] = key
    retry = Retry(
        RETRIES, connect=1, status_forcelist=BUSY, backoff_factor=BACKOFF, raise_on_status=False
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _get(session: requests.Session, path: str, parameters: Mapping[str, str]) -> Any:
    url = f"{(os.environ.get('MP_API_ENDPOINT') or ENDPOINT).rstrip('/')}/{path}"
    try:
        reply = session.get(url, params=parameters, timeout=TIMEOUTS)
        if reply.ok:
            return reply.json()
    except requests.JSONDecodeError as error:
        raise _failure(f"the reply from {url} is not JSON") from error
    except requests.RequestException as error:
        raise _failure(f"{url} could not be reached, or broke off ({one_line(error)})") from error
    advice = {401: "; check MP_API_KEY", **dict.fromkeys(BUSY, "; try again later")}
    raise _failure(
        f"status {reply.status_code}, {_reason(reply)}{advice.get(reply.status_code, '')}"
    )


def _reason(reply: requests.Response) -> str:
    """The service explains a refusal under `detail`; its gateway has other keys, or plain text."""
    try:
        text = str(reply.json()["detail"])
    except (ValueError, KeyError, TypeError):
        text = reply.text
    return " ".join(text.split())[:REASON_LENGTH] or str(reply.reason)


def _failure(cause: str) -> InputError:
    return InputError(f"the Materials Project query failed: {cause}")
