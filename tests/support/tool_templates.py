"""Chat templates with the tool-call formats that open models use."""

_SHELL = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}THINK{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{% set f = call.function %}CALL{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TAGGED_JSON = '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</tool_call>'
_BARE_JSON = '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'
_XML = (
    "<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments.items() %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)


def _template(call, think=""):
    return _SHELL.replace("CALL", call).replace("THINK", think)


TOOL_TEMPLATES = {
    "tagged-json": _template(_TAGGED_JSON),
    # Like Qwen3, it writes think tags into the last turn only, so earlier turns render differently.
    "thinking": _template(_TAGGED_JSON, "<think>\n\n</think>\n\n"),
    # Its prompt opens a think tag that the same turn lacks once it is finished.
    "opens-thinking": _template(_TAGGED_JSON).replace(
        "assistant\n{% endif %}", "assistant\n<think>{% endif %}"
    ),
    "bare-json": _template(_BARE_JSON),
    "python": _template("[{{ f.name }}(query={{ f.arguments.query | tojson }})]"),
    "xml": _template(_XML),
}
