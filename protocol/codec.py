"""Typed records to and from msgpack.

A `@record` travels as `[class name, *fields]`, and a NamedTuple as its bare fields. Both are
positional, so a stored type may gain a field only at its end, with a default. The client
commands send plain maps instead, which `check` turns into the same types.
"""

import enum
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import msgpack

__all__ = [
    "MAX_INTEGER",
    "Malformed",
    "build_record",
    "builder",
    "check",
    "decode",
    "decode_checked",
    "encode",
    "is_row",
    "is_shared",
    "new_row",
    "record",
    "shared",
    "unpack",
]

Builder = Callable[[Any], Any]

MAX_INTEGER = 2**53
_SHARED_VALUES_KEPT = 1 << 16

# `new_row(Run, fields)` takes every field, and a third of the time of `Run(*fields)`.
new_row = tuple.__new__

_records: dict[str, type] = {}
_flatteners: dict[type, Callable[[Any], Any]] = {}
_shared: set[type] = set()


class Malformed(ValueError):
    """Bytes or fields from outside that do not make the record they claim to."""


def _record[T](cls: type[T]) -> type[T]:
    """Make `cls` an attrs class that can be encoded. Its name is its tag.

    The type checker holds it frozen. To do so at run time would slow the making of each one.
    """
    made = attrs.define(cls, unsafe_hash=True, on_setattr=attrs.setters.NO_OP, weakref_slot=False)
    if _records.setdefault(made.__name__, made) is not made:
        raise TypeError(f"two records are named {made.__name__}")
    names = [field.name for field in attrs.fields(typing.cast(Any, made))]
    tagged = operator.attrgetter("__class__.__name__", *names)
    _flatteners[made] = tagged if names else lambda value: (tagged(value),)
    return made


if TYPE_CHECKING:  # So that the type checker knows these for attrs classes.
    from attrs import frozen as record
else:
    record = _record


def shared[T](cls: type[T]) -> type[T]:
    """Mark a NamedTuple whose values recur, so that equal ones are built and kept once."""
    _shared.add(cls)
    return cls


def encode(value: object) -> bytes:
    return msgpack.packb(value, default=_flatten)


def unpack(data: bytes) -> Any:
    """Bytes as plain values, with tuples for arrays."""
    return msgpack.unpackb(data, use_list=False, strict_map_key=False)


def decode(data: bytes) -> Any:
    """The record in bytes that ctld itself wrote."""
    return build_record(unpack(data))


def build_record(raw: tuple[Any, ...]) -> Any:
    return _record_builders[raw[0]](raw)


def check[T](cls: type[T], raw: object) -> T:
    """A `cls` from an untrusted map or tuple, or `Malformed` naming the field."""
    return typing.cast(T, _checker(typing.cast(Any, cls))(raw))


def decode_checked(data: bytes, allowed: Any) -> Any:
    """One of the records in the union `allowed`, from untrusted bytes."""
    try:
        raw = unpack(data)
    except (ValueError, TypeError) as error:
        raise Malformed(f"not msgpack: {error}") from error
    return _checker(allowed)(raw)


def _flatten(value: object) -> Any:
    return _flatteners[type(value)](value)


def is_row(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields")


def is_shared(hint: Any) -> bool:
    return hint in _shared


def _is_enum(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, enum.Enum)


def _is_union(hint: Any) -> bool:
    return isinstance(hint, types.UnionType)


def _field_hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    names = cls._fields if is_row(cls) else [field.name for field in attrs.fields(cls)]
    return {name: hints[name] for name in names}


class _RecordBuilders(dict[str, Builder]):
    def __missing__(self, tag: str) -> Builder:
        self[tag] = _fields_builder(_records[tag], first=1)
        return self[tag]


_record_builders = _RecordBuilders()


@functools.cache
def builder(hint: Any) -> Builder:
    """What turns trusted plain values into a `hint`."""
    args = typing.get_args(hint)
    origin = typing.get_origin(hint)
    if is_row(hint):
        build = _fields_builder(hint, first=0)
        return functools.lru_cache(_SHARED_VALUES_KEPT)(build) if hint in _shared else build
    if _is_enum(hint):
        return {member.value: member for member in hint}.__getitem__
    if attrs.has(hint):
        return build_record
    if _is_union(hint):
        inner = builder(next(arg for arg in args if arg is not type(None)))
        return inner if inner is _same else lambda raw: None if raw is None else inner(raw)
    if origin is tuple and args[-1] is ...:
        item = builder(args[0])
        return item if item is _same else lambda raw: tuple([item(each) for each in raw])
    if origin is tuple:
        items = [builder(arg) for arg in args]
        plain = all(item is _same for item in items)
        return _same if plain else lambda raw: tuple(map(operator.call, items, raw, strict=True))
    if origin in (dict, Mapping):
        key, value = builder(args[0]), builder(args[1])
        return lambda raw: {key(k): value(v) for k, v in raw.items()}
    return _same


def _same(raw: Any) -> Any:
    return raw


# Rows that differ, say in a time limit, still have most of these in common.
_RECURRING = (str, bytes, tuple[str, ...])
_first_equal = functools.lru_cache(_SHARED_VALUES_KEPT)(_same)


def _fields_builder(cls: Any, first: int) -> Builder:
    """Written out as source, as attrs does for `__init__`. A loop over fields is twice as slow."""
    hints = list(_field_hints(cls).values())
    builders = [builder(hint) for hint in hints]
    if cls in _shared:
        builders = [
            _first_equal if hint in _RECURRING else b
            for hint, b in zip(hints, builders, strict=True)
        ]
    scope = {"cls": cls, "builders": builders, "call": operator.call, "records": _record_builders}
    scope["new"] = new_row if is_row(cls) else object.__new__
    names = [f"v{at}" for at in range(len(hints))]
    values = [_expression(*each, scope) for each in zip(names, hints, builders, strict=True)]
    steps = [f"return new(cls, ({', '.join(values)},))"]
    if not is_row(cls):
        stores = map("made.{} = {}".format, _field_hints(cls), values, strict=True)
        steps = ["made = new(cls)", *stores, "return made"]
    source = f"""def build(raw):
        if len(raw) != {first + len(hints)}:  # Written before the type gained its last fields.
            return cls(*map(call, builders, raw[{first}:]))
        [{", ".join(["_"] * first + names)}] = raw
        {"; ".join(steps)}"""
    exec(source, scope)
    return typing.cast(Builder, scope["build"])


def _expression(value: str, hint: Any, build: Builder, scope: dict[str, Any]) -> str:
    """Source that does what `build(value)` does, in fewer calls. It adds to `scope`."""
    if build is _same:
        return value
    if build is build_record:
        return f"records[{value}[0]]({value})"
    scope[name := f"build{len(scope)}"] = build
    source, args = f"{name}({value})", typing.get_args(hint)
    if args[-1:] == (...,) and build is not _first_equal:
        only = _expression(f"{value}[0]", args[0], builder(args[0]), scope)
        source = f"({only},) if len({value}) == 1 else {source}"
    return f"(({source}) if {value} else {value})" if _may_be_empty(hint) else source


def _may_be_empty(hint: Any) -> bool:
    """Whether a false value, None or an empty tuple, stands for itself."""
    if _is_union(hint):
        return not any(_is_enum(arg) or arg in (dict, Mapping) for arg in typing.get_args(hint))
    return typing.get_origin(hint) is tuple


@functools.cache
def _checker(hint: Any) -> Builder:
    args = typing.get_args(hint)
    origin = typing.get_origin(hint)
    if hint is Any:
        return _same
    if is_row(hint) or attrs.has(hint):
        return _fields_checker(hint)
    if _is_enum(hint):
        return functools.partial(_check_choice, {member.value: member for member in hint})
    if origin is typing.Literal:
        return functools.partial(_check_choice, {arg: arg for arg in args})
    if _is_union(hint):
        return functools.partial(_check_any_of, [_checker(arg) for arg in args])
    if origin is tuple and args[-1] is ...:
        item = _checker(args[0])
        return lambda raw: tuple(map(item, _check_type(tuple, raw)))
    if origin is tuple:
        return functools.partial(_check_fixed, [_checker(arg) for arg in args])
    if origin in (dict, Mapping):
        key, value = _checker(args[0]), _checker(args[1])
        return lambda raw: {key(k): value(v) for k, v in _check_type(dict, raw).items()}
    if hint is int:
        return _check_integer
    if hint is float:
        return _check_number
    return functools.partial(_check_type, hint)


def _check_type(kind: type, raw: Any) -> Any:
    if type(raw) is not kind:
        raise Malformed(f"expected {kind.__name__}, got {type(raw).__name__}")
    return raw


def _check_integer(raw: Any) -> Any:
    if type(raw) is int and -MAX_INTEGER <= raw <= MAX_INTEGER:
        return raw
    raise Malformed(f"{_check_type(int, raw)} is out of range")


def _check_number(raw: Any) -> float:
    if type(raw) is not float:
        return float(_check_integer(raw))
    if math.isnan(raw):
        raise Malformed("not a number")
    return raw


def _check_choice(choices: dict[Any, Any], raw: Any) -> Any:
    if not isinstance(raw, str | int) or raw not in choices:
        raise Malformed(f"expected one of {', '.join(map(repr, choices))}")
    return choices[raw]


def _check_fixed(items: list[Builder], raw: Any) -> Any:
    if len(_check_type(tuple, raw)) != len(items):
        raise Malformed(f"expected {len(items)} values, got {len(raw)}")
    return tuple(map(operator.call, items, raw, strict=True))


def _check_any_of(choices: list[Builder], raw: Any) -> Any:
    errors = []
    for choice in choices:
        try:
            return choice(raw)
        except Malformed as error:
            errors.append(str(error))
    raise Malformed("; or ".join(errors))


def _fields_checker(cls: Any) -> Builder:
    hints = _field_hints(cls)
    checkers = {name: _checker(hint) for name, hint in hints.items()}
    plain = {name: hint for name, hint in hints.items() if hint in (str, bytes, bool)}
    tag = () if is_row(cls) else (cls.__name__,)
    keep: Builder = functools.lru_cache(_SHARED_VALUES_KEPT)(_same) if cls in _shared else _same

    def check_fields(raw: Any) -> Any:
        if type(raw) is not dict:
            values = _check_type(tuple, raw)[len(tag) :]
            if raw[: len(tag)] != tag or len(values) > len(checkers):
                raise Malformed(f"not a {cls.__name__}")
            raw = dict(zip(checkers, values, strict=False))
        fields = raw.copy()
        for name, value in raw.items():
            if type(value) is plain.get(name):
                continue
            if name not in checkers:
                raise Malformed(f"unknown field {name!r:.40}")
            try:
                fields[name] = checkers[name](value)
            except Malformed as error:
                raise Malformed(f"{name}: {error}") from None
        try:
            return keep(cls(**fields))
        except TypeError as error:
            raise Malformed(str(error)) from None

    return check_fields
