"""A local server that answers as the Materials Project's does, by the source of `emmet`."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from support import local_server

from eform.data import materials_project as client

DATABASE = "2025.09.25"
SHARED = {"nelements_min", "nelements_max", "chemsys", "_fields", "_limit", "_skip", "id_format"}
PARAMETERS = {
    "/materials/summary/": {*SHARED, "deprecated", "_sort_fields"},
    "/materials/thermo/": {*SHARED, "thermo_types"},
}
FILTERS = {"thermo_types": "thermo_type", "chemsys": "chemsys"}


def lettered(material):
    """mp-149 as mp-aaaaaaft, which the service sends by default."""
    number = int(material.removeprefix("mp-"))
    return "mp-" + "".join(chr(97 + number // 26**place % 26) for place in range(7, -1, -1))


@contextmanager
def materials_project(monkeypatch, summary=(), thermo=()):
    """Point the client at the mock, with the key `key` and pages of two documents.

    Yields the log `requests`, and the list `refusals`, whose (status, body) pairs answer first.
    """
    documents, refusals = {"/materials/summary/": summary, "/materials/thermo/": thermo}, []

    def answer(request):
        url = urlsplit(request.path)
        asked = dict(parse_qsl(url.query))
        if refusals:
            return refusals.pop(0)
        if url.path == "/heartbeat":
            return 200, {"status": "OK", "db_version": DATABASE}
        if request.headers["X-API-KEY"] != "key":
            return 401, {"message": "Invalid authentication credentials"}
        if unknown := set(asked) - PARAMETERS[url.path]:
            return 400, {"detail": f"These parameters cannot be used: {', '.join(unknown)}"}
        found = list(documents[url.path])
        for name in FILTERS.keys() & asked.keys():
            found = [one for one in found if one[FILTERS[name]] in asked[name].split(",")]
        page = found[int(asked["_skip"]) :][: int(asked["_limit"])]
        fields = asked["_fields"].split(",")
        data = [{name: one[name] for name in fields if name in one} for one in page]
        if asked.get("id_format") != "legacy":
            data = [one | {"material_id": lettered(one["material_id"])} for one in data]
        return 200, {"data": data, "meta": {"total_doc": len(found), "max_limit": 1000}}

    def encoded(request):
        status, body = answer(request)
        return status, body if isinstance(body, bytes) else json.dumps(body).encode()

    with local_server(encoded) as (url, requests):
        monkeypatch.setenv("MP_API_ENDPOINT", url)
        monkeypatch.setenv("MP_API_KEY", "key")
        monkeypatch.setattr(client, "PAGE_ROWS", 2)
        monkeypatch.setattr(client, "BACKOFF", 0)
        yield SimpleNamespace(requests=requests, refusals=refusals)
