"""A real vLLM server on loopback, started as docs/vllm.md says."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import httpx

from rollbook.processes import LOOPBACK, free_ports, tied_to_parent
from tests.support.vllm_contract import CONTEXT

START_SECONDS = 900
ENVIRONMENT = {
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
}
FLAGS = [
    *("--generation-config", "vllm", "--logprobs-mode", "processed_logprobs"),
    *("--enforce-eager", "--no-enable-chunked-prefill", "--dtype", "float32"),
    *("--max-model-len", str(CONTEXT)),
]


class RealVllm:
    def __init__(self, python, model, output, *flags):
        [port] = free_ports(1)
        self.url = f"http://{LOOPBACK}:{port}"
        self._output = output
        self._command = [str(python), "-m", "vllm.entrypoints.openai.api_server", "--model", str(model)]
        self._command += ["--host", LOOPBACK, "--port", str(port), *FLAGS, *flags]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        with self._output.open("ab") as output:
            self._process = subprocess.Popen(
                tied_to_parent(self._command),
                stdout=output,
                stderr=output,
                env=os.environ | ENVIRONMENT,
                cwd=self._output.parent,
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not self._is_up():
                assert time.monotonic() < deadline, f"vLLM did not start: see {self._output}"
                time.sleep(0.5)
        except BaseException:
            self.kill()
            raise

    def restart(self):
        self.kill()
        self.start()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _is_up(self):
        assert self._process.poll() is None, self._output.read_text()[-4000:]
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False, verify=False).is_success
