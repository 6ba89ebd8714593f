"""Every grpcurl command in the manual, against the real services."""

import json
import os
import re
import shlex
import subprocess

import pytest

from rollbook_services.cli.services import DEFAULT_PORTS
from tests.support.replicas import TOKEN
from tests.support.runs import DEADLINE, ROOT

SEND_TOKEN = ["-expand-headers", "-H", "authorization: Bearer ${ROLLBOOK_TOKEN}"]
SERVICE_AT = {str(port): name for name, port in DEFAULT_PORTS.items()}
ADDRESS = re.compile(rf"[\w.-]+:({'|'.join(SERVICE_AT)})")
# It goes on over a line's end within quotes or after a backslash.
COMMAND = re.compile(r"""(?:^ *|`)(grpcurl +-(?:'[^']*'|"[^"]*"|\\\n|[^\n`'"])*)""", re.MULTILINE)
EXPECTED = {
    "GetRun": lambda reply: reply["finished"],
    "Propose": lambda reply: len(reply["rollouts"]) == 2,
    "Solve": lambda reply: reply["rollouts"][0]["completion"]["logprobs"],
    "Check": lambda reply: reply.get("outputs") == ["42"] or reply["status"] == "SERVING",
    "Sample": lambda reply: reply["completions"][0]["logprobs"],
    "GetPolicy": lambda reply: reply["policy"]["weights"]["digest"],
    "Search": lambda reply: reply["hits"][0]["title"] == "Paris",
    "Judge": lambda reply: reply["judgement"]["ok"],
    "Compare": lambda reply: 0 < reply["score"]["probability"] < 1,
}


def commands_in(page):
    found = COMMAND.findall(page.read_text())
    return [shlex.split(command.replace("\\\n", " "), comments=True) for command in found]


def service_of(command):
    [port] = [address[1] for word in command if (address := ADDRESS.fullmatch(word))]
    return SERVICE_AT[port]


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = [
    pytest.param(command, id=f"{page.name}-{command[-1]}") for page in PAGES for command in commands_in(page)
]


def grpcurl(deployment, command, token):
    """On the test's own port, and with the token's header unless the command has it."""
    address = f"127.0.0.1:{deployment.ports[service_of(command)]}"
    words = [address if ADDRESS.fullmatch(word) else word for word in command[1:]]
    header = SEND_TOKEN if token and "-expand-headers" not in words else []
    env = {"PATH": os.environ["PATH"], "ROLLBOOK_TOKEN": token}
    return subprocess.run(
        ["grpcurl", *header, *words], env=env, capture_output=True, text=True, timeout=DEADLINE
    )


def test_each_service_has_a_documented_call():
    calls = [command for command in commands_in(ROOT / "docs/services.md") if "rollbook.v1" in command[-1]]
    assert {service_of(command) for command in calls} == set(DEFAULT_PORTS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_documented_command_works_with_the_token_and_not_without(deployment, command):
    answered = grpcurl(deployment, command, TOKEN)
    assert answered.returncode == 0, answered.stderr
    if "/" in command[-1]:
        assert EXPECTED.get(command[-1].partition("/")[2], bool)(json.loads(answered.stdout))
    else:
        assert "rollbook.v1." in answered.stdout
    for token in ("", TOKEN.upper()):
        refused = grpcurl(deployment, command, token)
        assert refused.returncode and "Unauthenticated" in refused.stderr and not refused.stdout
