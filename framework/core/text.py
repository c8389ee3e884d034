"""Reading label files as people save them: any usual encoding, within limits, and never as code."""

import codecs
import gzip
import json
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from framework.core.errors import DataError, first_line

MAX_FILE_BYTES = 2 << 30
MAX_NESTING = 64
MAX_YAML_ALIAS_NODES = 1_000_000


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _too_large(path)
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                content = bytearray()
                while len(content) <= MAX_FILE_BYTES and (chunk := file.read(1 << 24)):
                    content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise _too_large(path)
        else:
            content = bytearray(path.read_bytes())
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise DataError(f"cannot read {path}: {reason}.", "Check the path, or copy the file again.") from None
    return re.sub(r"\r\n?", "\n", _decode(content)).rstrip("\x1a")


def read_start(path: Path) -> str:
    """Enough of a file to tell what it is."""
    with path.open("rb") as file:
        return _decode(bytearray(file.read(1 << 16)))


def _too_large(path: Path) -> DataError:
    return DataError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for a label file.", "Split it up.")


def _decode(content: bytearray) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    if len(content) > 1 and (content[0] == 0) != (content[1] == 0):
        return content.decode("utf-16-le" if content[0] else "utf-16-be", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def number(value: Any) -> float:
    """A number, perhaps quoted or with a decimal comma. Raises ValueError for anything else."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    text = str(value).strip().strip("\"'").replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?\.(nan|inf)", text, re.IGNORECASE):
        text = text.replace(".", "")
    try:
        return float(text.replace(",", ".") if "." not in text else text)
    except ValueError:
        raise ValueError(f"{value!r} is not a number") from None


def whole_number(value: Any) -> int:
    parsed = number(value)
    if not (parsed.is_integer() and abs(parsed) < 2**53):
        raise ValueError(f"{value!r} is not a whole number")
    return int(parsed)


def read_json_labels(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {first_line(error)}.", "Repair it, or export it again.") from None


def read_xml(path: Path) -> Element:
    # The text is decoded by now, so whatever encoding the declaration names no longer applies.
    text = re.sub(r"^\s*<\?xml[^>]*\?>", "", read_text(path))
    try:
        return ElementTree.fromstring(text)
    except DefusedXmlException:
        raise DataError(f"{path} defines XML entities, which are not read.", "Remove its DOCTYPE.") from None
    except (ParseError, ValueError) as error:
        raise DataError(f"{path} is not valid XML: {error}.", "Repair it, or export it again.") from None


def read_yaml(path: Path) -> Any:
    """Lists, mappings and strings. No scalar is interpreted, so a bare `off` stays a word."""
    try:
        return _assemble(yaml.parse(read_text(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise DataError(f"{path} cannot be read as YAML: {reason}.", "Repair it, or export it again.") from None


def _assemble(events: Any) -> Any:
    stack: list[tuple[Any, list[Any], int]] = [(None, [], 0)]
    anchors: dict[str, tuple[Any, int]] = {}
    nodes = aliased = 0
    value: Any
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            value, anchor, start = event.value, event.anchor, nodes
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append((event, [], nodes))
            nodes += 1
            if len(stack) > MAX_NESTING:
                raise ValueError(f"it nests deeper than {MAX_NESTING} levels")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            opening, items, start = stack.pop()
            value = _mapping(items) if isinstance(opening, yaml.MappingStartEvent) else items
            anchor = opening.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} is not defined")
            (value, size), anchor, start = anchors[event.anchor], None, nodes
            nodes, aliased = nodes + size, aliased + size
            if aliased > MAX_YAML_ALIAS_NODES:
                raise ValueError(f"its aliases expand to over {MAX_YAML_ALIAS_NODES:,} values")
        else:
            continue
        if anchor:
            anchors[anchor] = value, nodes - start
        stack[-1][1].append(value)
    documents = [document for document in stack[0][1] if document != ""]
    if len(documents) > 1:
        raise ValueError("it holds several documents")
    return documents[0] if documents else None


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = {str(key): value for key, value in zip(items[::2], items[1::2], strict=True)}
    merged = mapping.pop("<<", {})
    return {**merged, **mapping} if isinstance(merged, dict) else mapping
