"""Reading a TOML file, and saying what is wrong with its keys in the user's terms."""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from equipoise.errors import NotFound, Refused, TooLarge

MAX_BYTES = 1_000_000

Fault = tuple[tuple[int | str, ...], ErrorDetails]
"""A validation error, with the part of its path that has not been turned into a key yet."""

SHAPES = {
    "float_type": "a number",
    "float_parsing": "a number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "string_type": "text in quotes",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
}
LIMITS = {
    "greater_than": "must be above {gt:,.12g}",
    "greater_than_equal": "must be at least {ge:,.12g}",
    "less_than": "must be below {lt:,.12g}",
    "less_than_equal": "must be at most {le:,.12g}",
    "finite_number": "must be a finite number",
    "too_short": "must have {min_length} or more entries",
    "too_long": "must have at most {max_length} entries",
    "string_too_short": "must not be empty",
    "string_too_long": "must have at most {max_length} characters",
}


def read_bytes(path: str | Path, limit: int) -> bytes:
    """A file's content, if it has no more than `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit + 1) if Path(path).stat().st_size <= limit else None
    except FileNotFoundError:
        raise NotFound(f"there is no file {path}") from None
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    if content is None or len(content) > limit:
        raise TooLarge(f"{path} is larger than the limit of {limit // 10**6} MB")
    return content


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        text = read_bytes(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return parse_toml(text, str(path))


def parse_toml(text: str, name: str = "the file") -> dict[str, Any]:
    if len(text) > MAX_BYTES:
        raise TooLarge(f"{name} is larger than the limit of {MAX_BYTES // 10**6} MB")
    try:
        return tomllib.loads(unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))))
    except ValueError as error:
        pasted = re.search("=[ \\[]*[\u201c\u2018\u00a0]|\u00a0=", text)
        hint = "; use straight quotes and plain spaces, not a word processor's" if pasted else ""
        raise Refused(f"{name} is not valid TOML: {error}{hint}") from None
    except RecursionError:
        raise Refused(f"{name} is not valid TOML: its lists or tables are nested too deeply") from None


def problems_of(error: ValidationError, model: Any, under: str = "") -> list[str]:
    """One "key: cause" for each fault that validating as `model` found. `under` is the key of the whole."""
    return list(_messages([(found["loc"], found) for found in error.errors()], model, under))


def key_of(parent: str, part: int | str) -> str:
    """A dotted key as TOML spells it. The entries of a list are counted from 1."""
    if isinstance(part, int):
        return f"{parent}[{part + 1}]"
    name = part if re.fullmatch(r"[\w-]{1,64}", part) else shown(part)
    return f"{parent}.{name}" if parent else name


def shown(value: object) -> str:
    """A value much as TOML spells it, on one line and cut short."""
    try:
        text = json.dumps(value, default=str, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        return "that value"
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:81])
    return text if len(text) <= 80 else text[:77] + "..."


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a `name` that is not `known`: the likely one, or else all of them."""
    by_folded = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(name[:100].casefold(), by_folded, 1)
    if close:
        return f"; did you mean {shown(by_folded[close[0]])}?"
    return f"; the choices are {', '.join(by_folded.values()):.400}" if by_folded else ""


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, other than None."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def _messages(faults: Sequence[Fault], annotation: Any, key: str) -> Iterator[str]:
    """Follows each fault's path down through the annotation, and gives a "key: cause" for it."""
    kinds = alternatives(annotation)
    below: dict[int | str, list[Fault]] = {}
    for path, fault in faults:
        if path and path != ("[key]",):
            below.setdefault(path[0], []).append((path[1:], fault))
        elif fault["type"].startswith("union_tag"):
            tags = _either(shown(_tag(kind)) for kind in kinds)
            yield f"{key_of(key, 'type')}: must be {tags}"
        else:
            yield f"{key or 'the file'}: {_cause(fault, kinds)}"
    if len(kinds) > 1 and below:
        yield from _likeliest_branch(below, kinds, key)
        return
    kind = kinds[0]
    for part, found in below.items():
        fields = getattr(kind, "model_fields", None)
        if fields is None:
            yield from _messages(found, _entry(kind), key_of(key, part))
        elif part in fields:
            yield from _messages(found, fields[part].annotation, key_of(key, part))
        else:
            yield f"{key_of(key, str(part))}: unknown key{nearest(str(part), fields)}"


def _likeliest_branch(branches: dict[int | str, list[Fault]], kinds: list[Any], key: str) -> Iterator[str]:
    """Pydantic reports an error for each form that a key may take. This keeps the form that the user likely meant."""
    meant, shapes = [], []
    for label, faults in branches.items():
        path, fault = faults[0]
        if not path and (shape := _shape(fault)):
            shapes.append(shape)
        else:
            kind = next((kind for kind in kinds if _is_labelled(kind, str(label))), Any)
            meant.append(list(_messages(faults, kind, key)))
    yield from min(meant, key=len) if meant else [f"{key}: must be {_either(shapes)}{_given(fault)}"]


def _is_labelled(kind: Any, label: str) -> bool:
    name = getattr(get_origin(kind) or kind, "__name__", "")
    return label.partition("[")[0] in (name, _tag(kind))


def _tag(kind: Any) -> str | None:
    field = kind.model_fields.get("type") if isinstance(kind, type) and issubclass(kind, BaseModel) else None
    return get_args(field.annotation)[0] if field else None


def _entry(container: Any) -> Any:
    return next((kind for kind in reversed(get_args(container)) if kind is not Ellipsis), Any)


def _shape(fault: ErrorDetails) -> str | None:
    if fault["type"] == "literal_error":
        return str(fault["ctx"]["expected"]).replace("'", '"')
    return SHAPES.get(fault["type"])


def _cause(fault: ErrorDetails, kinds: list[Any]) -> str:
    if fault["type"] == "missing":
        choices = [shown(each) for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
        return f"is required; use {_either(choices)}" if choices else "is required"
    if shape := _shape(fault):
        return f"must be {shape}{_given(fault)}"
    if fault["type"] in LIMITS:
        return LIMITS[fault["type"]].format(**fault.get("ctx", {})) + _given(fault)
    if fault["type"] == "string_pattern_mismatch":
        if "A-Z" in fault["ctx"]["pattern"]:
            return f"must be 1 to 64 letters, digits, dots, dashes or underscores{_given(fault)}"
        return f"must be one line with no space at either end{_given(fault)}"
    return fault["msg"].removeprefix("Value error, ")


def _given(fault: ErrorDetails) -> str:
    return f", not {shown(fault['input'])}"


def _either(choices: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(choices))
