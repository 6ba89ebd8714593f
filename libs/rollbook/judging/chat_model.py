"""One way to talk to a frozen model, whether it runs here or behind an endpoint."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from rollbook.judging.settings import ChatModelSettings
from rollbook.v1.rollout_pb2 import Message


class ChatModel(Protocol):
    """Calls may overlap. A BadRequestError is one prompt's fault; any other error is the model's."""

    name: str

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        max_tokens: int,
        temperature: float = 0,
        seed: int = 0,
        reply_prefix: str = "",
    ) -> str:
        """The reply's text after `reply_prefix`."""

    async def chances_of_yes(self, questions: Sequence[str]) -> list[float]:
        """For each question, the probability of yes rather than no. An endpoint gives only 0 or 1."""


@asynccontextmanager
async def open_chat_model(settings: ChatModelSettings) -> AsyncIterator[ChatModel]:
    settings.require_model()
    if settings.endpoint:
        from rollbook.judging.endpoint import open_endpoint as opener
    else:
        from rollbook.judging.local import open_local as opener  # type: ignore[assignment]
    async with opener(settings) as model:
        yield model
