"""The HTTP routes of one vLLM server."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from rollbook.errors import BadRequestError, RollbookError
from rollbook.web import is_web_address, may_hold_a_secret

DEFAULT_URL = "http://127.0.0.1:8000"
ANSWER_SECONDS = 120.0
"""For a question about the server's state. One that takes longer has hung."""
LOAD_SECONDS = 1800.0
_UNLABELLED = "default"


class ServerLostError(RollbookError):
    """The server is away, or has started afresh without the weights that it was given."""


class RefusedError(RollbookError):
    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        try:
            said = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            said = response.text
        said = " ".join(said.split())[:300].rstrip(".")
        super().__init__(f"vLLM answered {response.url.path} with {self.status}: {said}")


class Server:
    def __init__(self) -> None:
        self.url = os.environ.get("ROLLBOOK_VLLM_URL", "").strip().rstrip("/") or DEFAULT_URL
        if not is_web_address(self.url) or may_hold_a_secret(self.url):
            raise RollbookError(f"$ROLLBOOK_VLLM_URL must be a plain address, such as {DEFAULT_URL}")
        # vLLM closes idle connections, and a request that met one would look like a lost server.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.AsyncClient(base_url=self.url, limits=limits, trust_env=False)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def describe(self) -> Any:
        """How it was started."""
        try:
            return (await self._ask("/server_info?config_format=json")).json()
        except (RefusedError, ValueError) as error:
            if isinstance(error, RefusedError) and error.status >= 500:
                raise self._lost(error) from None
            raise RollbookError(
                f"the server at {self.url} does not answer vLLM's control routes. "
                "Start vLLM with VLLM_SERVER_DEV_MODE=1, and check $ROLLBOOK_VLLM_URL"
            ) from None

    async def set_label(self, label: str) -> None:
        """vLLM keeps the label in memory beside the weights, and so loses both together."""
        try:
            await self._ask("/update_weight_version", {"new_version": label})
        except RefusedError as error:
            if error.status >= 500:
                raise self._lost(error) from None
            raise RollbookError(f"{error}. Use vLLM 0.32 or later") from None

    async def require_label(self, label: str) -> None:
        try:
            found = (await self._ask("/weight_info")).json()["weight_version"]
        except RefusedError as error:
            raise self._lost(error) from None
        if found == _UNLABELLED:
            raise ServerLostError(f"the vLLM server at {self.url} has restarted")
        if found != label:
            raise RollbookError(
                f"something else has changed the weights of the vLLM server at {self.url}. "
                "Give each sampler a server of its own"
            )

    async def load_weights(self, folder: Path) -> None:
        call = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
        await self._ask("/collective_rpc", call, LOAD_SECONDS)

    async def load_adapter(self, name: str, folder: Path) -> None:
        await self._ask("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)}, LOAD_SECONDS)

    async def unload_adapter(self, name: str) -> None:
        await self._ask("/v1/unload_lora_adapter", {"lora_name": name})

    async def complete(self, body: Mapping[str, object]) -> list[Any]:
        try:
            return list((await self._ask("/v1/completions", body, None)).json()["choices"])
        except RefusedError as error:
            if error.status == httpx.codes.BAD_REQUEST:
                raise BadRequestError(str(error)) from None
            raise

    async def _ask(
        self, route: str, body: Mapping[str, object] | None = None, seconds: float | None = ANSWER_SECONDS
    ) -> httpx.Response:
        try:
            response = await self._client.request(
                "POST" if body else "GET", route, json=body, timeout=seconds
            )
        except httpx.TransportError as error:
            raise self._lost(error) from None
        if not response.is_success:
            raise RefusedError(response)
        return response

    def _lost(self, cause: Exception) -> ServerLostError:
        return ServerLostError(f"no vLLM server answers at {self.url} ({str(cause) or type(cause).__name__})")
