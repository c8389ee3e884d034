"""Protocol-buffer text without its schema: label maps and Object Detection API configs."""

import codecs
import re
from pathlib import Path
from typing import Any

from framework.core.errors import DataError
from framework.io.text import MAX_NESTING, read_text

Message = dict[str, list[Any]]  # any field may repeat, so each holds a list

_TOKEN = re.compile(r"""\#[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}<>\[\]:]|[^\s{}<>\[\]:,;#"']+|["']""")
_CLOSING = {"{": "}", "<": ">"}


def read_textproto(path: Path) -> Message:
    parser = _Parser(read_text(path))
    try:
        return parser.message(None, 0)
    except ValueError as error:
        raise DataError(f"{path}, line {parser.line}: {error}.", "Repair the file there.") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._offset = text, 0
        self._tokens = (match for match in _TOKEN.finditer(text) if not match[0].startswith("#"))

    @property
    def line(self) -> int:
        return self._text.count("\n", 0, self._offset) + 1

    def _next(self) -> str | None:
        match = next(self._tokens, None)
        self._offset = match.start() if match else len(self._text)
        return match[0] if match else None

    def message(self, closing: str | None, depth: int) -> Message:
        fields: Message = {}
        while (name := self._next()) != closing:
            if name is None or not name.isidentifier():
                expected = f"a field name or {closing}" if closing else "a field name"
                raise ValueError(f"expected {expected}, found {name or 'the end'}")
            token = self._next()
            token = self._next() if token == ":" else token
            values = fields.setdefault(name, [])
            if token == "[":
                while (token := self._next()) != "]":
                    values.append(self._value(token, depth))
            else:
                values.append(self._value(token, depth))
        return fields

    def _value(self, token: str | None, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ValueError(f"it nests deeper than {MAX_NESTING} levels")
        if token is None or token in ("}", ">", "[", "]", ":", '"', "'"):
            raise ValueError(f"expected a value, found {token or 'the end'}")
        if token in _CLOSING:
            return self.message(_CLOSING[token], depth + 1)
        if token[0] in "\"'":
            return re.sub(r"(?:\\[0-3][0-7]{2})+|\\[\\'\"]", _unescape, token[1:-1])
        if token.lower() in ("true", "false"):
            return token.lower() == "true"
        for convert in (int, float):
            try:
                return convert(token)
            except ValueError:
                continue
        return token


def _unescape(match: re.Match[str]) -> str:
    return codecs.decode(match[0], "unicode_escape").encode("latin-1").decode(errors="replace")
