"""Text, JSON, YAML and TOML files, read within limits and with the place of every fault."""

import functools
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from refprior.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MOST_BYTES = 512 * 2**20
MOST_MARKUP_BYTES = 64 * 2**20
"""The limit for YAML and TOML, whose parsers are far slower than JSON's."""
MOST_DEPTH = 64
MOST_ALIASED_VALUES = 1_000_000

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")

_TOO_DEEP = f"values are nested more than {MOST_DEPTH} deep; no supported format needs that"
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?)(\s*:)?|[][{}]|NaN|Infinity')
_LONG_TOML_KEY = (
    rf"""(?m)(^|[\[{{,])([ \t]*+([\w-]++|"(\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+\.){{{MOST_DEPTH}}}"""
)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_STEP = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def is_present(path: PathLike) -> bool:
    """Whether anything has this path; `Path.exists` raises for text that is too long to be one."""
    return os.path.exists(path)  # noqa: PTH110


def read_bytes(path: PathLike, limit: int = MOST_BYTES) -> bytes:
    """The content of a file of at most ``limit`` bytes."""
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # Pipes report no size.
            content = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is no possible path; check it") from None
    _check_size(max(size, len(content)), limit, path)
    return content


def read_gzipped(path: PathLike, limit: int = MOST_BYTES) -> bytes:
    """The unpacked content of a .gz file, of at most ``limit`` bytes."""
    import gzip
    import io
    import zlib

    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(read_bytes(path, limit))).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path}: the file is not gzipped, or is cut short; copy it again") from None
    _check_size(len(content), limit, path)
    return content


def decode(content: bytes, source: PathLike) -> str:
    """UTF-8 bytes as text. ``source`` names them in messages."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(source, content.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise _not_text(source, text.count("\n", 0, text.index("\0")) + 1)
    if not text or text.isspace():
        raise InputError(f"{source}: the file is empty")
    return text


def read_text(path: PathLike, limit: int = MOST_BYTES) -> str:
    """A UTF-8 file that is not empty, with every line end as a line feed."""
    text = decode(read_bytes(path, limit), path)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_json(path: PathLike) -> Any:
    """The value in a JSON file."""
    return parse_json(read_text(path), path)


def parse_json(text: str | bytes, source: PathLike) -> Any:
    """Strict JSON: repeated keys, NaN and Infinity are errors. ``source`` names the text in messages."""
    if isinstance(text, bytes):
        text = decode(text, source)
    # A quick screen, which also counts brackets inside strings.
    brackets = text.encode().translate(None, _NOT_BRACKETS)
    if max(itertools.accumulate(map(_DEPTH_STEP.__getitem__, brackets)), default=0) > MOST_DEPTH:
        _check_json_tokens(text, source)
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}); "
            "JSON needs double quotes, and allows no comments or trailing commas"
        ) from None
    except (ValueError, RecursionError) as error:
        _check_json_tokens(text, source)
        raise InputError(f"{source}: not valid JSON ({error})") from None


def read_yaml_documents(path: PathLike) -> list[Any]:
    """The documents of a YAML file."""
    return parse_yaml_documents(read_bytes(path, MOST_MARKUP_BYTES), path)


def parse_yaml_documents(content: bytes, source: PathLike) -> list[Any]:
    """Plain YAML values, typed as in YAML 1.2: ``1e3`` is a number, while ``no`` and dates are text.

    Empty documents are dropped. NaN is left to the caller: HEPData's tables may hold some that are not used.
    """
    import yaml

    _check_size(len(content), MOST_MARKUP_BYTES, source)
    text = decode(content, source)
    try:
        _check_yaml_events(yaml.parse(text, _yaml_loader()), source)
        return [document for document in yaml.load_all(text, _yaml_loader()) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{source}, line {line}: not plain YAML ({error.problem}); use ordinary spaces, not tabs or "
            "non-breaking ones, and quote text"
        ) from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f"{source}: not plain YAML ({' '.join(str(error).split())})") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a TOML file. ``nan`` is an error; ``inf`` is left to the caller."""
    import tomllib

    text = read_text(path, MOST_MARKUP_BYTES)
    # The parser's memory grows as the square of a dotted key's length.
    if re.search(_LONG_TOML_KEY, text):
        raise InputError(f"{path}: {_TOO_DEEP}")
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    _check_toml_values(document, path, ())
    return document


def _check_size(size: int, limit: int, source: PathLike) -> None:
    if size > limit:
        raise InputError(f"{source}: the file is larger than {limit / 2**20:g} MiB, the limit for its kind")


def _not_text(source: PathLike, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: not UTF-8 text; save the file as plain text in UTF-8. "
        'In Excel choose "CSV UTF-8": its "CSV" and "Unicode Text" use other encodings'
    )


def _repeated(key: object) -> str:
    return f"the key {key!r} is given twice; keep one"


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a finite number")


def _check_json_tokens(text: str, source: PathLike) -> None:
    """Find the line of a fault that the json module reports without its place."""
    open_keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        fault = ""
        if token[0] in ("[", "{"):
            open_keys.append(set())
            fault = _TOO_DEEP if len(open_keys) > MOST_DEPTH else ""
        elif token[0] in ("]", "}"):
            del open_keys[-1:]
        elif not token[1]:
            fault = f"{token[0]} is not allowed; give a finite number"
        elif token[2] and open_keys:
            key = token[1][1:-1]
            fault = _repeated(key) if key in open_keys[-1] else ""
            open_keys[-1].add(key)
        if fault:
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"{source}, line {line}: {fault}")


@functools.cache
def _yaml_loader() -> Any:
    import yaml

    safe = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    loader: Any = type("PlainLoader", (safe,), {"yaml_implicit_resolvers": {}})
    # PyYAML's own rules, those of YAML 1.1, read 010 as 8 and 1e3 as text.
    for tag, pattern in {
        "null": r"~|null|Null|NULL|",
        "bool": r"true|True|TRUE|false|False|FALSE",
        "int": r"[-+]?(0|[1-9][0-9]*)",
        "float": r"[-+]?(([0-9]*\.[0-9]+|[0-9]+\.)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.(?i:inf|nan))",
        "merge": r"<<",
    }.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{pattern})\Z"), None)
    return loader


def _check_yaml_events(events: Iterable[Any], source: PathLike) -> None:
    """Refuse deep nesting, runaway aliases and repeated keys before anything is built."""
    import yaml

    values = aliased = 0
    sizes: dict[str | None, float] = {}
    # For each open collection: its anchor, the values before it, and its keys whenever a key is next.
    stack: list[tuple[str | None, float, Iterator[set[str] | None]]] = []
    for event in events:
        fault = ""
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before, _ = stack.pop()
            sizes[anchor] = values - before
        if not isinstance(event, yaml.NodeEvent):
            continue
        values += 1
        keys = next(stack[-1][2]) if stack else None
        if isinstance(event, yaml.ScalarEvent):
            if keys is not None:
                fault = _repeated(event.value) if event.value in keys else ""
                keys.add(event.value)
            sizes[event.anchor] = 1
        elif isinstance(event, yaml.AliasEvent):
            size = int(min(sizes.get(event.anchor, 0), MOST_ALIASED_VALUES + 1))
            values, aliased = values + size, aliased + size
            if aliased > MOST_ALIASED_VALUES:
                fault = f"aliases expand to more than {MOST_ALIASED_VALUES} values; write the values out"
        else:
            sizes[event.anchor] = math.inf  # until it closes, an alias to it would never end
            own_keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            stack.append((event.anchor, values - 1, itertools.cycle((own_keys, None))))
            fault = _TOO_DEEP if len(stack) > MOST_DEPTH else ""
        if fault:
            raise InputError(f"{source}, line {getattr(event.start_mark, 'line', 0) + 1}: {fault}")


def _check_toml_values(value: Any, source: PathLike, keys: tuple[str, ...]) -> None:
    if len(keys) > MOST_DEPTH:
        raise InputError(f"{source}: {_TOO_DEEP}")
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{source}, {', '.join(keys)}: nan is not allowed; give a finite number")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_toml_values(item, source, (*keys, key))
    elif isinstance(value, list):
        for number, item in enumerate(value, start=1):
            _check_toml_values(item, source, (*keys, f"item {number}"))
