"""MBPP+ stores its inputs as JSON, which has no tuples, sets or complex numbers. This puts them back."""

from collections.abc import Container
from typing import Any

_EVERY = range(100)
# Which arguments hold tuples, at which depths, in which tasks. An argument itself is at depth 1.
_TUPLES: list[tuple[Container[int], Container[int], str]] = [
    (_EVERY, [1], "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726 740 744 809"),
    (_EVERY, [2], "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780"),
    (_EVERY, [1, 2], "259 278 401 445"),
    (_EVERY, _EVERY, "580 615 791"),
    ([0], [1], "250 307 405 446 617 720 763 808"),
    ([0], [2], "75 413 444 722 753"),
    ([1], [1], "106 750"),
]
_BY_TASK = {f"Mbpp/{task}": (places, depths) for places, depths, tasks in _TUPLES for task in tasks.split()}


def restored(task: str, arguments: list[Any]) -> list[Any]:
    if not isinstance(arguments, list):
        raise TypeError
    match task:
        case "Mbpp/115":
            return [[set(item) if item and isinstance(item, list) else {} for item in arguments[0]]]
        case "Mbpp/124":
            return [float(arguments[0]), complex(arguments[1])]
        case "Mbpp/252":
            return [complex(arguments[0])]
    places, depths = _BY_TASK.get(task, ((), ()))
    return [_tupled(value, depths, 1) if at in places else value for at, value in enumerate(arguments)]


def _tupled(value: Any, depths: Container[int], depth: int) -> Any:
    if isinstance(value, dict):
        return {key: _tupled(item, depths, depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_tupled(item, depths, depth + 1) for item in value]
    return tuple(items) if depth in depths else items
