"""Messages to plain JSON values and back, as proto3's JSON mapping has them.

google.protobuf.json_format visits each item of a repeated field in Python. Rollouts are mostly long lists
of numbers, so these converters hand such lists over whole.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

Convert = Callable[[Any], Any]

_FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)
# Written as strings, since many JSON readers round integers above 2**53.
_LONGS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


@cache
def encoder(descriptor: Descriptor) -> Convert:
    """Gives a dict of every field but the messages that are not set."""
    fields = [(field.name, field.has_presence, _field_encoder(field)) for field in descriptor.fields]
    return lambda message: {
        name: encode(getattr(message, name))
        for name, optional, encode in fields
        if not optional or message.HasField(name)
    }


@cache
def decoder(descriptor: Descriptor) -> Convert:
    """Gives the arguments of the message's constructor, which checks the types of scalars."""
    fields = {field.name: _field_decoder(field) for field in descriptor.fields}

    def decode(values: Any) -> dict[str, Any]:
        if unknown := expect(dict, values).keys() - fields.keys():
            raise ValueError(f"{descriptor.name} has no field {min(unknown)}")
        if None in values.values():
            raise ValueError(f"a field of {descriptor.name} is null")
        return {name: fields[name](value) for name, value in values.items()}

    return decode


def expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _field_encoder(field: FieldDescriptor) -> Convert:
    if value_field := _map_value(field):
        encode_value = _field_encoder(value_field)
        return lambda values: {key: encode_value(values[key]) for key in sorted(values)}
    if field.message_type:
        encode = encoder(field.message_type)
    elif field.cpp_type in _FLOATS:
        return _encode_floats if field.is_repeated else _encode_float
    elif field.cpp_type in _LONGS:
        encode = str
    else:
        return _as_list if field.is_repeated else _unchanged
    return (lambda values: list(map(encode, values))) if field.is_repeated else encode


def _field_decoder(field: FieldDescriptor) -> Convert:
    if value_field := _map_value(field):
        decode_value = _field_decoder(value_field)
        return lambda values: {key: decode_value(value) for key, value in expect(dict, values).items()}
    if field.message_type:
        decode = decoder(field.message_type)
    elif field.cpp_type in _FLOATS:
        return _decode_floats if field.is_repeated else _decode_float
    elif field.cpp_type in _LONGS:
        decode = _decode_long
    else:
        return (lambda values: expect(list, values)) if field.is_repeated else _unchanged
    return (lambda values: list(map(decode, expect(list, values)))) if field.is_repeated else decode


def _unchanged(value: Any) -> Any:
    return value


def _as_list(values: Any) -> Any:
    return values[:]  # quicker than iterating


def _encode_float(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _encode_floats(values: Any) -> Any:
    numbers = _as_list(values)
    return numbers if math.isfinite(sum(numbers)) else list(map(_encode_float, numbers))


def _decode_float(value: Any) -> Any:
    if type(value) in (float, int):
        return value
    if type(value) is str and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    raise TypeError(f"expected a number, found {type(value).__name__}")


def _decode_floats(values: Any) -> Any:
    return values if set(map(type, expect(list, values))) <= {float} else list(map(_decode_float, values))


def _decode_long(value: Any) -> Any:
    return int(value) if type(value) is str else value
