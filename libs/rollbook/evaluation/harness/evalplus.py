"""EvalPlus's comparison of a solution with the reference, inside the sandbox, which has no numpy."""

import copy
import math
from collections.abc import Callable
from itertools import zip_longest
from types import SimpleNamespace
from typing import Any

_ORDER_IS_FREE = {
    *("similar_elements", "find_char_long", "common_in_nested_lists", "extract_singly"),
    *("larg_nnum", "intersection_array", "find_dissimilar", "Diff"),
}
_RETURN_A_MATCH = {"check_str", "text_match_three", "text_starta_endb"}


class BrokenReferenceError(Exception):
    pass


def _allclose(got: Any, expected: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    if isinstance(expected, list | tuple):
        return len(got) == len(expected) and all(
            _allclose(*pair, rtol, atol) for pair in zip(got, expected, strict=True)
        )
    return bool(got == expected or abs(got - expected) <= atol + rtol * abs(expected) < math.inf)


def _assert_allclose(got: Any, expected: Any, rtol: float = 1e-7, atol: float = 0) -> None:
    assert _allclose(got, expected, rtol, atol)


# All that the tests in EvalPlus's copies on the hub ask of numpy.
np = SimpleNamespace(
    allclose=_allclose, ndarray=(), testing=SimpleNamespace(assert_allclose=_assert_allclose)
)


def _other_reading(name: str, arguments: list[Any], got: Any, atol: float) -> bool:
    """Four MBPP tasks are ambiguous, and either reading passes."""
    if name == "surface_Area":
        edge, height = arguments
        return bool(abs(got - round(edge**2 + 2 * edge * math.sqrt(edge**2 / 4 + height**2))) <= atol)
    if name == "digit_distance_nums":
        digits = zip_longest(*(reversed(str(number)) for number in arguments), fillvalue="0")
        return bool(got == sum(abs(int(one) - int(other)) for one, other in digits))
    return name == "are_equivalent" or (name == "sum_div" and got == 0)


def _agrees(name: str, arguments: list[Any], got: Any, expected: Any, atol: float) -> bool:
    if name == "find_zero":
        return bool(
            abs(sum(factor * math.pow(got, power) for power, factor in enumerate(arguments[0]))) <= atol
        )
    if name in _RETURN_A_MATCH:
        return (got if isinstance(got, bool) else got is not None) == (expected is not None)
    if name in _ORDER_IS_FREE:
        return set(got) == set(expected)
    if got == expected or _other_reading(name, arguments, got, atol):
        return True
    parts = expected if isinstance(expected, list | tuple) and expected else [expected]
    if not atol and all(isinstance(part, float) for part in parts):
        atol = 1e-6
    return bool(atol) and type(got) is type(expected) and _allclose(got, expected, 1e-7, atol)


def compare_with_reference(candidate: Callable[..., Any], data: dict[str, Any]) -> None:
    name = data["entry_point"]
    reference: dict[str, Any] = {}
    for source in data["inputs"]:
        arguments = eval(source, {"inf": math.inf, "nan": math.nan})
        try:
            if not reference:
                exec(data["reference"], reference)
            expected = reference[name](*copy.deepcopy(arguments))
        except Exception as error:
            raise BrokenReferenceError(repr(error)) from None
        assert _agrees(name, arguments, candidate(*copy.deepcopy(arguments)), expected, data["atol"])
