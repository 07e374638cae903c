"""The columns that a workflow gives, with their tags and properties."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ._keywords import to_names


class Tags(str, enum.Enum):
    """The usual tags. Each equals its name in lower case, and any other text is a tag too."""

    __module__ = "headrace"

    CATEGORICAL = "categorical"
    CONTINUOUS = "continuous"
    TARGET = "target"
    LIST = "list"
    ID = "id"
    USER = "user"
    ITEM = "item"
    SESSION = "session"
    CONTEXT = "context"
    USER_ID = "user_id"
    ITEM_ID = "item_id"
    SESSION_ID = "session_id"
    SEQUENCE = "sequence"
    TEXT = "text"
    TIME = "time"
    EMBEDDING = "embedding"
    BINARY = "binary"
    CLASSIFICATION = "classification"
    BINARY_CLASSIFICATION = "binary_classification"
    REGRESSION = "regression"

    def __str__(self) -> str:
        return str(self.value)


def parts_of(tag: str) -> list[str]:
    """As in Merlin, a few tags stand for two."""
    return tag.split("_") if tag in ("user_id", "item_id", "session_id") else [tag]


@dataclass(frozen=True)
class ColumnSchema:
    """``dtype`` names the type of the values, or of the items of a list."""

    name: str
    dtype: str
    is_list: bool
    tags: frozenset[str]
    properties: dict[str, Any]

    def _has(self, tag: str) -> bool:
        return self.tags.issuperset(parts_of(tag)) or (tag == "list" and self.is_list)


class Schema:
    """Columns in order, by name."""

    def __init__(self, columns: Iterable[ColumnSchema]) -> None:
        self.column_schemas = {column.name: column for column in columns}

    @property
    def column_names(self) -> list[str]:
        return list(self.column_schemas)

    def select_by_tag(self, tags: str | Iterable[str]) -> Schema:
        """Return the columns that have one of the tags."""
        wanted = to_names("tags", tags)
        return self._where(lambda column: any(map(column._has, wanted)))

    def excluding_by_tag(self, tags: str | Iterable[str]) -> Schema:
        return self.excluding_by_name(self.select_by_tag(tags).column_names)

    def select_by_name(self, names: str | Iterable[str]) -> Schema:
        return Schema(self[name] for name in to_names("names", names))

    def excluding_by_name(self, names: str | Iterable[str]) -> Schema:
        unwanted = set(to_names("names", names))
        return self._where(lambda column: column.name not in unwanted)

    def _where(self, keeps: Callable[[ColumnSchema], bool]) -> Schema:
        return Schema(filter(keeps, self))

    def __getitem__(self, name: str) -> ColumnSchema:
        return self.column_schemas[name]

    def __contains__(self, name: object) -> bool:
        return name in self.column_schemas

    def __iter__(self) -> Iterator[ColumnSchema]:
        return iter(self.column_schemas.values())

    def __len__(self) -> int:
        return len(self.column_schemas)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and list(self) == list(other)

    def __repr__(self) -> str:
        lines = [
            f"  {c.name}: {f'list of {c.dtype}' if c.is_list else c.dtype} {sorted(c.tags)}"
            for c in self
        ]
        return "\n".join(["Schema:", *lines])
