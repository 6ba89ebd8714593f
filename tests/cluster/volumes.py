"""A volume provisioner: each claim gets a folder on the node."""

import shutil

from tests.cluster import api
from tests.cluster.commands import STATE
from tests.cluster.daemons import NAME

STORAGE_CLASS = "local"
_VOLUMES = "/api/v1/persistentvolumes"


def folder_of(claim):
    return STATE / "volumes" / claim["metadata"]["uid"]


def _volume_for(claim):
    on_this_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
    return {
        "metadata": {"name": folder_of(claim).name},
        "spec": {
            "storageClassName": STORAGE_CLASS,
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "local": {"path": str(folder_of(claim))},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_this_node]}]}},
        },
    }


def provision():
    made = set()
    with api.client() as client:
        for claims in api.watch("/api/v1/persistentvolumeclaims"):
            wanted = {
                folder_of(one): one for one in claims if one["spec"].get("storageClassName") == STORAGE_CLASS
            }
            for folder in wanted.keys() - made:
                folder.mkdir(parents=True)
                client.post(_VOLUMES, json=_volume_for(wanted[folder])).raise_for_status()
            for folder in made - wanted.keys():
                client.delete(f"{_VOLUMES}/{folder.name}")
                shutil.rmtree(folder)
            made = set(wanted)
