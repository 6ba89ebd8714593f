"""Running the programs that the node is made of, and waiting for them."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Outlives the node: the image layers, both as built and as unpacked.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rollbook", "cluster").absolute()
# Belongs to one node, and goes with it.
STATE = CACHE / "node"
# `make node-tools` fills these.
CONDA, DEBIAN, BUSYBOX = ROOT / ".tools/node", ROOT / ".tools/debian", ROOT / ".tools/busybox/bin/busybox"


class CommandFailed(AssertionError):
    pass


def environment():
    programs = [Path(sys.executable).parent, DEBIAN / "usr/bin", DEBIAN / "usr/sbin", CONDA / "bin"]
    return os.environ | {
        "PATH": os.pathsep.join(map(str, [*programs, os.environ["PATH"], "/usr/sbin", "/sbin"])),
        "KUBECONFIG": str(STATE / "kubeconfig"),
        "KUBECACHEDIR": str(STATE / "kubectl"),
        **{f"HELM_{kind}_HOME": str(STATE / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
    }


def nft_variables():
    """nft is unpacked, not installed, and so are its libraries."""
    return {"LD_LIBRARY_PATH": str(DEBIAN / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))}


def run(*command, input=None, check=True, timeout=600, variables=None):
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=ROOT,
        env=environment() | (variables or {}),
    )
    if check and result.returncode:
        output = f"{result.stdout[-3000:]}{result.stderr[-3000:]}"
        raise CommandFailed(f"{' '.join(words)} ended with status {result.returncode}:\n{output}")
    return result


def wait_for(what, condition, seconds=300, every=1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(every)
    return value
