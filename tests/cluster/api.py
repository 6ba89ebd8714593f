"""The API server as the node's own controllers use it."""

import json
import ssl

import httpx

from tests.cluster.daemons import CERTIFICATE, SERVER, TOKEN


def client():
    return httpx.Client(
        base_url=SERVER,
        verify=ssl.create_default_context(cafile=CERTIFICATE),
        headers={"Authorization": f"Bearer {TOKEN.read_text()}"},
        timeout=None,
        trust_env=False,
    )


def watch(path):
    """Every object at the path, at first and after each change."""
    with client() as api:
        while True:
            listing = api.get(path).raise_for_status().json()
            objects = {one["metadata"]["uid"]: one for one in listing["items"]}
            yield list(objects.values())
            since = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
            with api.stream("GET", path, params=since) as changes:
                for change in map(json.loads, changes.iter_lines()):
                    if change["type"] == "ERROR":
                        break
                    uid = change["object"]["metadata"]["uid"]
                    objects[uid] = change["object"]
                    if change["type"] == "DELETED":
                        del objects[uid]
                    yield list(objects.values())
