"""A config message that remembers which fields were read, so that all the others can be listed."""

from collections.abc import Iterator
from typing import Any, TypeVar, cast

from framework.core.errors import ConfigError
from framework.io.textproto import Message

T = TypeVar("T")


class Node:
    def __init__(self, message: Message, path: str = "") -> None:
        self.path, self._read = path, set[str]()
        self._fields = {
            key: [Node(value, f"{path}{key}.") if isinstance(value, dict) else value for value in values]
            for key, values in message.items()
        }

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __getitem__(self, key: str) -> "Node":
        """An absent message reads as one that is all defaults."""
        return (self.messages(key) or [Node({}, f"{self.path}{key}.")])[-1]

    def messages(self, key: str) -> list["Node"]:
        return self.values(key, Node)

    def get(self, key: str, default: T) -> T:
        return (self.values(key, type(default)) or [default])[-1]

    def values(self, key: str, kind: type[T]) -> list[T]:
        self._read.add(key)
        values = [
            float(value) if kind is float and type(value) is int else value for value in self._fields.get(key, [])
        ]
        if not all(isinstance(value, kind) for value in values):
            raise ConfigError(
                f"{self.path}{key} should be {'a message' if kind is Node else f'of type {kind.__name__}'}.",
                "Correct it in the config.",
            )
        return cast(list[T], values)

    def choice(self) -> tuple[str, "Node"]:
        """Of a `oneof`: the message that is present."""
        name = next((key for key, values in self._fields.items() if values and isinstance(values[0], Node)), "")
        return name, self[name]

    def unread(self) -> Iterator[str]:
        for key, values in self._fields.items():
            if key not in self._read:
                plain: Any = [value for value in values if not isinstance(value, Node)]
                yield self.path + key + (f": {plain[0]}" if len(plain) == 1 else "")
            else:
                yield from (path for value in values if isinstance(value, Node) for path in value.unread())
