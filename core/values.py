"""Turning what a user typed, on the command line or in a file, into checked values."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from shiftzoo.core.errors import UserError, suggestion

Valid = str | tuple[Any, ...] | None
"""What a value may be: an interval such as "(0, 1]", a tuple of choices, or None for anything."""

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_BOUNDS = {"[": "ge", "(": "gt", "]": "le", ")": "lt"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def is_number(text: str) -> bool:
    """Whether `text` is a plain decimal number such as `-1.5e3`. `nan`, `inf` and `1_000` are not."""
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
    """Read `name=value` words into a dict. `label` names the flag in messages."""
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
    """Convert a setting's value to its type, and check it.

    Args:
        value: a Python value, or text as it is typed on the command line.
        kind: bool, int, float or str; a list of one of them; a dict; any of those `| None`; or Any.
        label: how a message names the setting, such as `--lr`.
        valid: the interval or the choices, for a list those of each item. Choices match in any letter case.

    Raises:
        UserError: the value is of another type, or is not valid. The message begins with `label`.
    """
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
        return dict(value) if isinstance(value, Mapping) else pairs(convert(value, list[str], label), label)
    value = _scalar(value, kind, label)
    if isinstance(valid, tuple):
        return _choice(value, valid, label)
    if valid is not None:  # as a float, since the ends of an interval need not be whole
        _validated(value, _adapter(float, valid), f"{label} must lie in {valid}, but got {value}.")
    return value


def _scalar(value: Any, kind: type, label: str) -> Any:
    if type(value) is kind and kind in (str, bool):  # so that a command with only such flags does without pydantic
        return value
    read = literal(value) if isinstance(value, str) and kind is not str else value
    if kind is int and isinstance(read, float) and read.is_integer():  # such as 1e4
        read = int(read)
    elif kind is str and isinstance(read, int | float) and not isinstance(read, bool):  # such as the domain 75
        read = str(read)
    return _validated(read, _adapter(kind), f"{label} must be {_KINDS[kind]}, but got '{value}'.")


def _validated(value: Any, adapter: Any, message: str) -> Any:
    try:
        return adapter.validate_python(value, strict=True)  # otherwise True would pass for 1, and 1 for True
    except ValueError:
        raise UserError(message) from None


@functools.cache
def _adapter(kind: type, interval: str | None = None) -> Any:
    """pydantic's validator for a type, held to an interval such as "(0, 1]"."""
    from pydantic import ConfigDict, Field, TypeAdapter  # on first use, so that --help does without it

    bounds: dict[str, Any] = {}
    if interval is not None:
        low, high = map(float, interval[1:-1].split(","))
        bounds = {_BOUNDS[interval[0]]: low, _BOUNDS[interval[-1]]: high}
    bounded: Any = Annotated[kind, Field(**bounds)]
    return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))


def _choice(value: Any, choices: tuple[Any, ...], label: str) -> Any:
    for choice in choices:
        if str(choice).casefold() == str(value).casefold():
            return choice
    raise UserError(f"{label} cannot be '{value}'. {suggestion(str(value), map(str, choices))}")


def keyword_options(function: Callable[..., Any], given: Mapping[str, Any], flag: str, owner: str) -> dict[str, Any]:
    """Check `given` against the keyword-only parameters of `function`, and fill in their defaults.

    A parameter annotated as `Annotated[int, "[1, inf)"]` is held to that range.
    """
    signature = inspect.signature(function)
    parameters = {name: own for name, own in signature.parameters.items() if own.kind is own.KEYWORD_ONLY}
    if refused := given.keys() - parameters.keys():
        name = min(refused)
        raise UserError(f"{flag}: {owner} has no option '{name}'. {suggestion(name, parameters)}")
    options = {}
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"{owner} needs {flag} {name}=VALUE.")
        kind, valid = parameter.annotation, None
        if typing.get_origin(kind) is Annotated:
            kind, valid = typing.get_args(kind)
        options[name] = convert(given.get(name, parameter.default), kind, f"{flag} {name}", valid)
    return options
