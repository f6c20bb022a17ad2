"""Turning what a user typed, on the command line or in a file, into checked values."""

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shiftzoo.core.errors import UserError, suggestion

Valid = str | tuple[Any, ...] | None
"""What a value may be: an interval such as "(0, 1]", a tuple of choices, or None for anything."""

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def literal(text: str) -> Any:
    """Read the value of a `name=value` pair: a number, true, false, none, a list, or else text."""
    text = text.strip()
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    if is_number(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if "," in text or text.startswith(("[", "(")):
        return [literal(item) for item in re.split(r"[][(),]", text) if item.strip()]
    return text


def pairs(words: Iterable[str], label: str) -> dict[str, Any]:
    """Read `name=value` words."""
    found: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not name or not equals:
            raise UserError(f"{label} takes name=value pairs with no spaces around '=', but got '{word}'.")
        if name in found:
            raise UserError(f"{label} sets '{name}' twice. Keep one.")
        found[name] = literal(text)
    return found


def convert(value: Any, kind: Any, label: str, valid: Valid = None) -> Any:
    """`value` as the annotated type `kind`, or an error that begins with `label`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin in (types.UnionType, typing.Union):
        inner = arguments[0]
        unset = value is None or (inner is not str and isinstance(value, str) and literal(value) is None)
        return None if unset else convert(value, inner, label, valid)
    if origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [convert(item, arguments[0], label, valid) for item in items]
    if origin is dict:
        if isinstance(value, Mapping):
            return dict(value)
        return pairs(convert(value, list[str], label), label)
    return _within(_scalar(value, kind, label), valid, label)


def _scalar(value: Any, kind: type, label: str) -> Any:
    read = literal(value) if isinstance(value, str) and kind is not str else value
    if isinstance(read, bool):
        if kind is bool:
            return read
    elif kind is str:
        if isinstance(read, str | int | float):
            return str(read)
    elif isinstance(read, int | float) and abs(read) < 1e300 and (kind is float or (kind is int and read % 1 == 0)):
        return kind(read)
    raise UserError(f"{label} must be {_KINDS[kind]}, but got '{value}'.")


def _within(value: Any, valid: Valid, label: str) -> Any:
    if isinstance(valid, tuple):
        for choice in valid:
            if str(choice).casefold() == str(value).casefold():
                return choice
        raise UserError(f"{label} cannot be '{value}'. {suggestion(str(value), map(str, valid))}")
    if valid is not None:
        low, high = map(float, valid[1:-1].split(","))
        above = value >= low if valid[0] == "[" else value > low
        below = value <= high if valid[-1] == "]" else value < high
        if not (above and below):
            raise UserError(f"{label} must lie in {valid}, but got {value}.")
    return value


def keyword_options(function: Callable[..., Any], given: Mapping[str, Any], flag: str, owner: str) -> dict[str, Any]:
    """Check `given` against the keyword-only parameters of `function`, and fill in their defaults.

    A parameter annotated as `Annotated[int, "[1, inf)"]` is held to that range.
    """
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    for name in given.keys() - parameters.keys():
        raise UserError(f"{flag}: {owner} has no option '{name}'. {suggestion(name, parameters)}")
    options = {}
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"{owner} needs {flag} {name}=VALUE.")
        kind, valid = parameter.annotation, None
        if typing.get_origin(kind) is typing.Annotated:
            kind, valid = typing.get_args(kind)
        options[name] = convert(given.get(name, parameter.default), kind, f"{flag} {name}", valid)
    return options
