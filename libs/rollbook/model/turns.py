"""Conversations of several turns, token in and token out.

A chat template may rewrite earlier turns, and text may be tokenised in several ways. So a conversation is
never rendered again as it grows: only what lies between the model's turns is, and it is learnt from the
template by rendering a stand-in turn.
"""

import json
import os
import re
from collections.abc import Sequence
from itertools import groupby

from rollbook.errors import BadRequestError, PromptTooLongError
from rollbook.model.chat import ChatFormat
from rollbook.v1.rollout_pb2 import Message, Prompt, RolloutFinished, ToolCall
from rollbook.v1.services_pb2 import CallFormat

_STAND_IN = "standin5c0ffee7"
_QUESTION = Message(role="user", content="?")
_REPLY = Message(role="assistant", content=_STAND_IN)


class Turns:
    def __init__(self, chat: ChatFormat) -> None:
        self._chat = chat
        _, shown, self._ending = self._closed(_REPLY, ()).partition(_STAND_IN)
        if not shown:
            raise BadRequestError("the chat template does not show a reply's text: use a text-only model")
        self._end_mark, self._end_id = chat.end_of_turn(self._ending)

    def call_format(self, tool: str) -> CallFormat | None:
        """How the model calls a tool of one text argument. None for any other tool."""
        name, arguments = _name_and_arguments(tool)
        if len(arguments) != 1:
            return None

        def written(value: str) -> str:
            call = ToolCall(name=name, arguments=json.dumps({arguments[0]: value}))
            return self.written(Message(role="assistant", tool_calls=[call]), [tool])

        opening, _, closing = (
            written(_STAND_IN).removeprefix(self._thinking([tool])).strip().partition(_STAND_IN)
        )
        tag = re.match(r"<[^<>]+>|\[\w+\]", opening)
        return CallFormat(
            marker=tag[0] if tag and name not in tag[0] else "".join(opening.partition(name)[:2]),
            opening=opening,
            # A template that numbers its calls does so after the arguments.
            closing=re.split(r',\s*"id"', closing)[0],
            json=f'{_STAND_IN}\\"' in written(f'{_STAND_IN}"'),
        )

    def between(self, messages: Sequence[Message], tools: Sequence[str], last_token: int) -> list[int]:
        """What leads from a turn that ended with `last_token`, through `messages`, to the next turn."""
        previous = _REPLY
        if messages and messages[0].role == "tool":
            name = _name_and_arguments(tools[0])[0] if tools else "tool"
            call = ToolCall(name=name, arguments=json.dumps({"query": _STAND_IN}))
            previous = Message(role="assistant", tool_calls=[call])
        closing = self.written(previous, tools).partition(_STAND_IN)[2]
        _, found, text = self._chat.render([_QUESTION, previous, *messages], tools).partition(
            _STAND_IN + closing
        )
        if not found:
            raise BadRequestError(
                "the chat template rewrites a turn once others follow it, so episodes cannot use it"
            )
        if last_token == self._end_id and text.lstrip().startswith(self._end_mark):
            text = text.partition(self._end_mark)[2]
        return self._chat.tokenize(text)

    def transcript(self, conversation: Prompt) -> RolloutFinished:
        """The assistant's turns, each with its end mark, are the tokens to train on, examples aside."""
        runs = groupby(conversation.messages, lambda turn: turn.role == "assistant" and not turn.example)
        parts = [list(turns) for _, turns in runs]
        if len(parts) < 2 or parts[0][0].role == "assistant":
            raise BadRequestError("a transcript needs an assistant turn, after a user turn")
        tools = list(conversation.tools)
        opening = Prompt(messages=parts[0], tools=tools, max_tokens=conversation.max_tokens)
        rollout = RolloutFinished(prompt_ids=self._chat.encode(opening)[0], temperature=1)
        ids = rollout.completion.token_ids
        for leading, replies in zip(parts[0::2], parts[1::2], strict=False):
            for reply in replies:
                if ids:
                    between = self.between(leading if reply is replies[0] else [], tools, ids[-1])
                    rollout.tool_spans.add(start=len(ids), end=len(ids) + len(between))
                    ids.extend(between)
                ids.extend([*self._chat.tokenize(self.written(reply, tools)), self._end_id])
                rollout.completion.text = reply.content
        limit = min(conversation.max_tokens or self._chat.context, self._chat.context)
        if (length := len(rollout.prompt_ids) + len(ids)) > limit:
            raise PromptTooLongError(f"the conversation has {length} tokens, and the limit is {limit}")
        rollout.completion.logprobs.extend([0.0] * len(ids))
        rollout.completion.stop_reason = "eos"
        return rollout

    def _closed(self, reply: Message, tools: Sequence[str]) -> str:
        return self._chat.render([_QUESTION, reply], tools, open_reply=False)

    def written(self, reply: Message, tools: Sequence[str]) -> str:
        """The text that the model itself would write for this turn, without the end mark."""
        closed = self._closed(reply, tools)
        start = os.path.commonprefix([self._chat.render([_QUESTION], tools), closed])  # noqa: RUF071
        # Two different tags also have their first characters in common.
        start = re.sub(r"<[^<>]*\Z", "", start)
        return closed[len(start) :].removesuffix(self._ending)

    def _thinking(self, tools: Sequence[str]) -> str:
        """What the template puts at the start of every reply, such as empty think tags."""
        return self.written(_REPLY, tools).partition(_STAND_IN)[0]


def _name_and_arguments(tool: str) -> tuple[str, list[str]]:
    try:
        schema = json.loads(tool)
        return str(schema["name"]), list(schema.get("parameters", {}).get("properties", {}))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadRequestError("each tool must be a function's JSON schema, with a name") from None
