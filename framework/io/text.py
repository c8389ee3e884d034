"""Reading label files as people save them: any usual encoding, within limits, and never as code."""

import contextlib
import gzip
import json
import re
import zlib
from math import inf
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import charset_normalizer
import yaml
from defusedxml import DefusedXmlException, ElementTree

from framework.core.errors import DataError, first_line

MAX_FILE_BYTES = 2 << 30
MAX_NESTING = 64
MAX_YAML_ALIAS_NODES = 1_000_000
_ENCODINGS = ("utf_8", "utf_16", "cp1252")
_UNMARKED_UTF_16 = ("utf_16_le", "utf_16_be")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)["']""")
_IS_GUESSED = re.compile(rb"utf[-_]?(8|16)\w*|(us-)?ascii|ansi|unicode", re.IGNORECASE)  # tools declare these blindly
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "cp950"}


def read_text(path: Path) -> str:
    text = _decode(_read_bytes(path))
    if text is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it again as UTF-8.")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a")


def read_start(path: Path) -> str:
    """Enough of a file to tell what it is. Empty if it is not text."""
    with path.open("rb") as file:
        return _decode(file.read(1 << 16)) or ""


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _too_large(path)
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            content = bytearray()
            while len(content) <= MAX_FILE_BYTES and (chunk := file.read(1 << 24)):
                content += chunk
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise DataError(f"cannot read {path}: {reason}.", "Check the path, or copy the file again.") from None
    if len(content) > MAX_FILE_BYTES:
        raise _too_large(path)
    return bytes(content)


def _too_large(path: Path) -> DataError:
    return DataError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for a label file.", "Split it up.")


def _decode(content: bytes) -> str | None:
    encodings = [*_UNMARKED_UTF_16 * (b"\0" in content), *_ENCODINGS]
    # Labels are not prose, so no reading is turned down for looking messy.
    matches = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=inf, preemptive_behaviour=False)
    best = min(matches, key=lambda match: (str(match).count("\0"), match.encoding == "cp1252"), default=None)
    return None if best is None else str(best)


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def number(value: Any) -> float:
    """A number, perhaps quoted or with a decimal comma. Raises ValueError for anything else."""
    if isinstance(value, int) and abs(value) > 1e300:
        raise ValueError(f"a number has {len(str(value)):,} digits")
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
    """With every tag in lower case, and without its namespace."""
    try:
        root = _parse_xml(path)
    except DefusedXmlException:
        raise DataError(f"{path} defines XML entities, which are not read.", "Remove its DOCTYPE.") from None
    except (ParseError, ValueError) as error:
        raise DataError(f"{path} is not valid XML: {error}.", "Repair it, or export it again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _parse_xml(path: Path) -> Element:
    content = _read_bytes(path)
    try:
        return ElementTree.fromstring(content)
    except (ParseError, ValueError, LookupError):  # the parser takes no encoding with several bytes but Unicode's
        declared = _XML_ENCODING.match(content)
        if declared and not _IS_GUESSED.fullmatch(declared[1]):
            return ElementTree.fromstring(_decode_as(path, content, declared[1].decode()).lstrip())
        # Labelling tools on Windows write Windows-1252, and do not declare it.
        return ElementTree.fromstring(read_text(path).lstrip())


def _decode_as(path: Path, content: bytes, encoding: str) -> str:
    # Editors save as UTF-8 and leave the declaration. No other encoding gives UTF-8's longer sequences by chance.
    with contextlib.suppress(UnicodeDecodeError):
        if not re.search("[\x80-\u07ff]", text := content.decode("utf-8-sig")) and b"\x1b" not in content:
            return text
    for codec in (_SUPERSETS.get(encoding.lower().replace("-", "_"), encoding), "utf-8-sig"):
        with contextlib.suppress(UnicodeError, LookupError):
            return content.decode(codec)
    raise DataError(f"{path} declares the encoding {encoding}, and cannot be read in it.", "Save it again as UTF-8.")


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
