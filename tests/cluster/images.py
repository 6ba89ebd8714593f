"""Building every image that the node runs, with no registry."""

import json
import os
import platform
import resource
import shutil
import ssl
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rollbook.log.nats_server import find_nats_server
from tests.cluster.commands import BUSYBOX, CACHE, CONDA, DEBIAN, ROOT, run

MAIN, EXECUTOR = "localhost/rollbook:test", "localhost/rollbook-executor:test"
NATS, DNS, PAUSE = "localhost/nats:test", "localhost/coredns:test", "localhost/pause:test"
_BASE = "localhost/base:test"
_LAYOUT = CACHE / "oci"
_BUILD_SECONDS = 3600
# Wherever its store is, buildah also writes to /var/lib and /run. It reads resolv.conf, which may be in /run.
_PRIVATELY = """
mount -t tmpfs tmpfs /var/lib
mkdir /var/lib/upper /var/lib/work
mount -t overlay -o lowerdir=/run,upperdir=/var/lib/upper,workdir=/var/lib/work overlay /run
exec buildah "$@"
"""


def _buildah(*arguments):
    store = ("--root", CACHE / "buildah", "--runroot", CACHE / "buildah-run", "--storage-driver", "overlay")
    command = ("unshare", "--mount", "sh", "-ec", _PRIVATELY, "buildah", *store, *arguments)
    variables = {
        "BUILDAH_ISOLATION": "chroot",
        "CONTAINERS_HELPER_BINARY_DIR": str(DEBIAN / "usr/lib/podman"),
    }
    return run(*command, timeout=_BUILD_SECONDS, variables=variables).stdout


def _build(destination, context, *options):
    policy = ("--signature-policy", CONDA / "etc/containers/policy.json")
    _buildah("build", *policy, "--pull=never", "--layers", "--tag", destination, *options, context)


def _in_layout(tag):
    """Built straight into it, layers stay uncompressed, and those that it has are not read again."""
    return f"oci:{_LAYOUT}:{tag}"


@contextmanager
def _context(instructions):
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Path(folder, "Dockerfile").write_text(instructions)
        yield Path(folder)


def _debian_with_python(context):
    """From this machine's own mirror, and trusting the certificates that it trusts."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    listing = ("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirror = run(*listing, "Component: main", f"Release: {release}").stdout.split()[0]
    root = context / "root"
    packages = "--include=python3,python3-venv,ca-certificates"
    run(
        *("unshare", "--mount", "debootstrap", "--variant=minbase", packages, release, root, mirror),
        timeout=_BUILD_SECONDS,
        variables={"DEBOOTSTRAP_DIR": str(DEBIAN / "usr/share/debootstrap")},
    )
    shutil.rmtree(root / "var/cache/apt/archives")
    shutil.rmtree(root / "dev")
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/host.crt")


def build_node_images():
    if _BASE not in _buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        with _context("FROM scratch\nCOPY root /\nENV PIP_CERT=/etc/ssl/host.crt") as context:
            _debian_with_python(context)
            _build(_BASE, context)
    with _context(f'FROM {_BASE}\nUSER 65535\nENTRYPOINT ["sleep", "infinity"]') as context:
        _build(_in_layout(PAUSE), context)
    for tag, programs in (
        (NATS, {"nats-server": find_nats_server(), "wget": BUSYBOX}),  # the wget that NATS's own image has
        (DNS, {"coredns": CONDA / "bin/coredns"}),
    ):
        copy = f"COPY {' '.join(programs)} /usr/local/bin/"
        with _context(f'FROM {_BASE}\n{copy}\nENTRYPOINT ["{next(iter(programs))}"]') as context:
            for name, program in programs.items():
                shutil.copy(program, context / name)
            _build(_in_layout(tag), context)


def build_rollbook_images():
    """Wheels that pip finds in a folder on this machine, it finds in the build too."""
    options = ["--file", ROOT / "k8s/Dockerfile", "--build-arg", f"BASE={_BASE}"]
    # Left to itself, buildah tries to raise these above the machine's own.
    for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
        options += ["--ulimit", "{}={}:{}".format(name, *resource.getrlimit(limit))]
    if wheels := os.environ.get("PIP_FIND_LINKS"):
        options += ["--volume", f"{wheels}:/mnt:ro", "--env", "PIP_FIND_LINKS=/mnt"]
    for tag, target in ((EXECUTOR, "executor"), (MAIN, "main")):
        _build(_in_layout(tag), ROOT, "--target", target, *options)


def archive(present, path):
    """An OCI archive of the images that leaves out the blobs which are `present` at its destination.

    Returns the images' digests. What earlier builds left in the layout is deleted.
    """
    index = json.loads((_LAYOUT / "index.json").read_text())
    name = "org.opencontainers.image.ref.name"
    index["manifests"] = [one for one in index["manifests"] if name in one.get("annotations", {})]
    (_LAYOUT / "index.json").write_text(json.dumps(index))
    needed = set()
    for entry in index["manifests"]:
        manifest = json.loads((_LAYOUT / _blob(entry["digest"])).read_text())
        needed |= {part["digest"] for part in (entry, manifest["config"], *manifest["layers"])}
    for stale in set(_LAYOUT.glob("blobs/*/*")) - {_LAYOUT / _blob(digest) for digest in needed}:
        stale.unlink()
    with tarfile.open(path, "w") as tar:
        for member in ("oci-layout", "index.json", *map(_blob, needed - present)):
            tar.add(_LAYOUT / member, member)
    return {entry["digest"] for entry in index["manifests"]}


def _blob(digest):
    return f"blobs/{digest.replace(':', '/')}"
