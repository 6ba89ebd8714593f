"""What the kernel refuses a program that is past every check in the interpreter.

The programs may import os, socket and ctypes. They aim only at the test's own files, listeners and processes.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import pytest_asyncio

import rollbook
from rollbook.sandbox.profiles import SandboxSettings
from rollbook.sandbox.verifier import Verifier
from tests.support.executor import IDENTITY, proposal, submission

NOBODY = 65534
UNGUARDED = {
    "profile": "benchmark",
    "modules": ["ctypes", "fcntl", "gc", "mmap", "os", "resource", "signal", "socket", "sys", "time"],
}
HEADER = f"import {', '.join(UNGUARDED['modules'])}\n"

# Runs each script in the sandbox as the given user. The marker SERVER becomes the fork server's process id.
DRIVER = """
import asyncio, json, os, sys, psutil
from rollbook.sandbox import fork_server
from rollbook.sandbox.pool import Pool
from rollbook.sandbox.profiles import SandboxSettings
from rollbook.sandbox.syscalls import syscall_filter
task = json.load(sys.stdin)
profile = SandboxSettings(**task["settings"]).resolve()
syscall_filter(True), asyncio.run(asyncio.sleep(0))
sys.executable, fork_server._PACKAGE_ROOT = task["python"], task["packages"]
if task["user"] != os.getuid():
    os.setgroups([]), os.setgid(task["user"]), os.setuid(task["user"])
async def main():
    async with Pool(1) as pool:
        await pool.run_script("import socket", profile=profile)
        server = max(child.pid for child in psutil.Process().children())
        scripts = {name: text.replace("SERVER", str(server)) for name, text in task["scripts"].items()}
        outcomes = {name: vars(await pool.run_script(scripts[name], profile=profile)) for name in scripts}
        print(json.dumps({"outcomes": outcomes, "server": psutil.Process(server).status()}))
asyncio.run(main())
"""


@pytest.fixture
def open_folder():
    """A folder that any user may write to, holding a copy of the package."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(Path(rollbook.__file__).parent / "sandbox", Path(name, "rollbook/sandbox"))
        for path in [Path(name), *Path(name).rglob("*")]:
            path.chmod(0o777)
        yield Path(name)


def python_for(user):
    """Root's own interpreter is often inside its home folder."""
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            check = [python, "-S", "-c", "import sys, ctypes; assert sys.version_info >= (3, 11)"]
            if subprocess.run(check, user=user, cwd="/", capture_output=True).returncode == 0:
                return python
        except OSError:
            continue
    pytest.skip("no Python 3.11 or later that an ordinary user may run")


@pytest.mark.parametrize("who", ["root", "ordinary user"])
def test_a_program_past_the_import_check_reaches_nothing(open_folder, who):
    if who == "root" and os.getuid():
        pytest.skip("not running as root")
    user = 0 if who == "root" else os.getuid() or NOBODY
    secret, made = open_folder / "secret", open_folder / "made"
    secret.write_text("the secret")
    secret.chmod(0o666)
    with socket.create_server(("127.0.0.1", 0)) as listener, secret.open() as inherited:
        attempts = {
            "read": f"print(open('{secret}').read())",
            "read through libc": f"assert ctypes.CDLL(None).open(b'{secret}', 0) >= 0",
            "list": f"print(os.listdir('{open_folder}'))",
            "write": f"open('{made}', 'w')",
            "make a folder": f"os.mkdir('{made}')",
            "delete": f"os.unlink('{secret}')",
            "truncate": f"os.truncate('{secret}', 0)",
            "connect": f"socket.socket().connect({listener.getsockname()})",
            "fork": "os.fork()",
            "exec": f"os.execv('/bin/touch', ['touch', '{made}'])",
            "signal": "os.kill(SERVER, signal.SIGKILL)",
            "open the parent's memory": "open('/proc/SERVER/mem', 'rb')",
            "raise a limit": "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
            "stop the timer": "signal.setitimer(signal.ITIMER_PROF, 0)",
            "ignore the timer": "signal.signal(signal.SIGPROF, signal.SIG_IGN)",
            "sleep": "time.sleep(0.01)",
        }
        views = {
            "descriptors": "print([fd for fd in range(1024) if ctypes.CDLL(None).read(fd, None, 0) == 0])",
            "environment": "print(sorted(os.environ.keys() - {'LD_LIBRARY_PATH'}))",
        }
        task = {
            "settings": UNGUARDED,
            "user": user,
            "python": python_for(user),
            "packages": str(open_folder),
            "scripts": {name: HEADER + text for name, text in (attempts | views).items()},
        }
        driver = subprocess.run(
            [sys.executable, "-c", DRIVER],
            input=json.dumps(task),
            text=True,
            stdout=subprocess.PIPE,
            check=True,
            env=os.environ | {"API_KEY": "the secret"},
            pass_fds=[inherited.fileno()],
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    result = json.loads(driver.stdout)
    outcomes = result["outcomes"]
    for name in attempts:
        refusals = ("the program made a system call", "PermissionError", "AssertionError")
        assert outcomes[name]["detail"].startswith(refusals), name
    assert outcomes["descriptors"]["output"] == "[0, 1, 3]\n"
    assert outcomes["environment"]["output"] == "['LC_ALL', 'PYTHONHASHSEED', 'TZ']\n"
    assert result["server"] != psutil.STATUS_ZOMBIE
    assert secret.read_text() == "the secret" and not made.exists()


@pytest_asyncio.fixture
async def verifier():
    async with Verifier(1) as verifier:
        yield verifier


def unguarded(*lines):
    return HEADER + "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (b"\n\n41", "wrong"),
        (b"\n\n41\n+\n\n42", "unsupported_value"),
        (b"\n\nTrue or 42", "unsupported_value"),
        (b"ok\n", "error"),
        (b"needs_library\n", "error"),
        (b"\xff", "error"),
        (b"", "error"),
    ],
)
async def test_a_forged_report_is_no_better_than_a_result_and_reaches_no_other_job(verifier, report, reason):
    forger = unguarded(
        "os.lseek(3, 0, 0)",
        "for fd in range(64):",
        f"    ctypes.CDLL(None).write(fd, {report!r}, {len(report)})",
        "os._exit(0)",
    )
    verdict = await verifier.verify(submission("induction", IDENTITY, ["0"], ["42"], forger, **UNGUARDED))
    assert verdict.reason == reason
    assert (await verifier.validate(proposal(unguarded("return x"), "7", **UNGUARDED))).outputs == ["7"]


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("ctypes.string_at(0)", "error"),
        ("os.close(3)", "error"),
        ("os._exit(1)", "error"),
        ("ctypes.CDLL(None).mmap(None, 1, 3, mmap.MAP_SHARED, 3, None)", "forbidden"),
        ("while True: os.write(3, bytes(1 << 16))", "too_large"),
    ],
)
async def test_a_program_cannot_pass_its_failure_off_as_a_fault(verifier, action, reason):
    assert (
        await verifier.validate(proposal(unguarded(action, "return x"), "0", **UNGUARDED))
    ).reason == reason


async def test_memory_holds_no_other_input_no_expected_value_and_no_earlier_job(verifier):
    # Reads the pages around every object that it can find, freed memory included.
    scan = unguarded(
        "pages = {id(o) & ~4095 for held in gc.get_objects() for o in [held, *gc.get_referents(held)]}",
        "memory = b''.join(ctypes.string_at(page, 4096) for page in pages | {id(x) & ~4095})",
        "return sorted({part[:1] for part in memory.split(bytes(reversed(b'-dekram')))[1:]})",
    )
    await verifier.validate(proposal(unguarded("return x"), "'marked-E'", **UNGUARDED))
    own = "[b'A']"
    job = submission(
        "induction", "'marked-P'", ["'marked-A'", "'marked-B'"], [own, "'marked-X'"], scan, **UNGUARDED
    )
    found = (await verifier.pool.call(scan, "'marked-A'", SandboxSettings(**UNGUARDED).resolve())).output
    assert "b'A'" in found and "b'E'" not in found
    job.answer = scan.replace("return sorted(", "return sorted({b'A', b'B', b'E', b'P', b'X'} & ")
    assert "input 2" in (await verifier.verify(job)).detail
