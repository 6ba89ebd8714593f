"""Conversations to token ids, and token ids to text."""

import json
import re
import uuid
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer

from rollbook.errors import BadRequestError, PromptTooLongError, RollbookError
from rollbook.model.hub import first_line, model_folder
from rollbook.model.pretrained import context_length, load_pretrained
from rollbook.model.settings import ModelSettings
from rollbook.model.tool_text import spell_out_tools
from rollbook.thinking import THINKING_ENDS
from rollbook.v1.rollout_pb2 import Message, Prompt, ToolCall

_ROLES = ("system", "user", "assistant", "tool")
# What a template that prints the date is told, so that a prompt does not depend on the clock.
_TEMPLATE_DATE = datetime(2025, 1, 1)
# Stands in for a control token's spelling while the template runs. No message can guess it.
_ESCAPE = uuid.uuid4().hex
# Some templates insist on an id of nine letters and digits.
_CALL_ID = "call00001"


class ChatFormat:
    """Safe to use from several threads."""

    def __init__(self, tokenizer: Any, context: int) -> None:
        self.context = context
        self._tokenizer = tokenizer
        self._template = _with_fixed_date(tokenizer.get_chat_template()) if tokenizer.chat_template else None
        self._codec: Tokenizer = tokenizer.backend_tokenizer
        self._codec.no_truncation()
        self._codec.no_padding()
        added = self._codec.get_added_tokens_decoder()
        self._control_ids = {token.content: index for index, token in added.items() if token.special}
        spellings = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")
        anchor = self._codec.encode("a")
        self._anchor = self._codec.encode("a", add_special_tokens=False).ids
        self._anchor_length = len(self._codec.decode(self._anchor))
        self._opening: list[int] = anchor.ids[: anchor.special_tokens_mask.index(0)]

    @classmethod
    def load(cls, settings: ModelSettings) -> Self:
        folder = model_folder(settings)
        tokenizer = load_pretrained(AutoTokenizer, folder)
        if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode("a", add_special_tokens=False):
            raise RollbookError(
                f"the model {settings.name!r} has no usable tokenizer. Add its tokenizer.json"
            )
        return cls(tokenizer, context_length(load_pretrained(AutoConfig, folder)))

    @property
    def eos_id(self) -> int | None:
        eos: int | None = self._tokenizer.eos_token_id
        return eos

    def encode(self, prompt: Prompt) -> tuple[list[int], int]:
        """The prompt's ids, and how many example messages were dropped to make it fit."""
        messages = list(prompt.messages)
        if not messages or any(message.role not in _ROLES for message in messages):
            raise BadRequestError(f"a prompt needs messages whose roles are among {', '.join(_ROLES)}")
        limit = min(prompt.max_tokens or self.context, self.context - 1)
        while len(ids := self._encode(messages, prompt)) > limit:
            shorter = _without_first_example(messages)
            if not 0 < len(shorter) < len(messages):
                raise PromptTooLongError(
                    f"the prompt has {len(ids)} tokens without its examples, and the limit is {limit}. "
                    "Shorten it or raise the limit"
                )
            messages = shorter
        return ids, len(prompt.messages) - len(messages)

    def decode(self, ids: Sequence[int]) -> str:
        # Some tokenizers strip a space from the start of a text, but these ids continue one.
        text: str = self._codec.decode([*self._anchor, *ids], skip_special_tokens=False)
        return text[self._anchor_length :]

    def choice_ids(self, choices: Sequence[str]) -> list[int]:
        """The one token that spells each choice."""
        ids = [self._single_token(choice) for choice in choices]
        if len(set(ids)) < len(ids):
            raise BadRequestError("two choices are the same token. Give each choice once")
        return ids

    def _single_token(self, text: str) -> int:
        ids: list[int] = self._codec.encode(text, add_special_tokens=False).ids
        # Some tokenizers put a space of their own before a text, as a token or as part of one.
        for id in [self._codec.token_to_id(text), *ids[:1]]:
            if id is not None and text and self.decode([id]) in (text, f" {text}"):
                return id
        raise BadRequestError(f"the choice {text!r} is not a single token of this model. Use one that is")

    def thinking_tokens(self, ids: Sequence[int], text: str) -> int:
        """How many of the ids lead up to the end of the last closing think tag in their text."""
        if not (ends := text.count(THINKING_ENDS)):
            return 0
        return bisect_left(
            range(len(ids)), ends, key=lambda count: self.decode(ids[:count]).count(THINKING_ENDS)
        )

    def render(
        self, messages: Sequence[Message], tools: Sequence[str] = (), *, open_reply: bool = True
    ) -> str:
        """Text for `tokenize`. With `open_reply` it ends where the assistant is to begin."""
        try:
            if (
                tools or any(turn.tool_calls or turn.role == "tool" for turn in messages)
            ) and not self._knows_tools:
                messages, tools = spell_out_tools(messages, tools), ()
            turns, schemas = [self._turn(message) for message in messages], self._schemas(tools)
        except (ValueError, KeyError, TypeError):
            raise BadRequestError("tools and the arguments of calls must be JSON objects") from None
        if self._template:
            return self._apply_template(turns, schemas, open_reply)
        lines = [f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns]
        return "\n\n".join([*lines, "Assistant:"] if open_reply else lines)

    def end_of_turn(self, ending: str) -> tuple[str, int]:
        """The spelling and id of the token that ends a reply, given the template's text after one."""
        mark = found[0] if (found := self._control.search(ending)) else self._tokenizer.eos_token
        if mark not in self._control_ids:
            raise BadRequestError("the model has no end-of-sequence token, so its turns cannot end")
        return mark, self._control_ids[mark]

    def _encode(self, messages: list[Message], prompt: Prompt) -> list[int]:
        text, prefix = self.render(messages, prompt.tools), self._escape(prompt.reply_prefix)
        if self._template:
            return self.tokenize(text + prefix)
        return self._opening + self.tokenize(f"{text} {prefix}" if prefix else text)

    @cached_property
    def _knows_tools(self) -> bool:
        """Whether the template shows a tool, a call of it and its result."""
        tool = {"name": "probe_tool", "description": "probe_purpose", "parameters": {"properties": {}}}
        call = ToolCall(name="probe_tool", arguments='{"query": "probe_argument"}')
        messages = [Message(role="user", content="?"), Message(role="assistant", tool_calls=[call])]
        messages.append(Message(role="tool", content="probe_result"))
        try:
            text = self._apply_template([*map(self._turn, messages)], self._schemas([json.dumps(tool)]), True)
        except (BadRequestError, TypeError, ValueError):
            return False
        return all(f"probe_{part}" in text for part in ("purpose", "argument", "result"))

    def _turn(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": message.role, "content": self._escape(message.content)}
        if message.role == "tool":
            turn["tool_call_id"] = _CALL_ID
        for call in message.tool_calls:
            function = {
                "name": self._escape(call.name),
                "arguments": json.loads(self._escape(call.arguments)),
            }
            turn.setdefault("tool_calls", []).append(
                {"id": _CALL_ID, "type": "function", "function": function}
            )
        return turn

    def _schemas(self, tools: Sequence[str]) -> list[dict[str, Any]] | None:
        return [{"type": "function", "function": json.loads(self._escape(tool))} for tool in tools] or None

    def _apply_template(self, turns: list[dict[str, Any]], tools: object, open_reply: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                turns,
                tools=tools,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=open_reply,
            )
        except TemplateError as error:
            if [turn["role"] for turn in turns[:2]] != ["system", "user"]:
                raise BadRequestError(f"the chat template refuses the prompt: {first_line(error)}") from error
            # Some templates have no system role, so its text opens the user's turn.
            system, user, *rest = turns
            return self._apply_template(
                [{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest], tools, open_reply
            )
        return text

    def _escape(self, text: str) -> str:
        return self._control.sub(lambda match: f"{_ESCAPE}{match[0].encode().hex()};", text)

    def tokenize(self, text: str) -> list[int]:
        if _ESCAPE not in text:
            return list(self._codec.encode(text, add_special_tokens=False).ids)
        ids = []
        for piece in self._control.split(text):
            if piece in self._control_ids:
                ids.append(self._control_ids[piece])
            else:
                literal = re.sub(f"{_ESCAPE}(\\w+);", lambda match: bytes.fromhex(match[1]).decode(), piece)
                ids += self._literal_codec.encode(literal, add_special_tokens=False).ids
        return ids

    @cached_property
    def _literal_codec(self) -> Tokenizer:
        """Reads a control token's spelling as ordinary text."""
        codec = Tokenizer.from_str(self._codec.to_str())
        codec.encode_special_tokens = True
        return codec


def _with_fixed_date(template: str) -> str:
    return re.sub(
        r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""",
        lambda call: f"{call[1]}{_TEMPLATE_DATE.strftime(call[2])}{call[1]}",
        template,
    )


def _without_first_example(messages: list[Message]) -> list[Message]:
    """An example is a turn and the replies that follow it."""
    start = next((i for i, message in enumerate(messages) if message.example), len(messages))
    end = start + 1
    while end < len(messages) and messages[end].example and messages[end].role == "assistant":
        end += 1
    return messages[:start] + messages[end:]
