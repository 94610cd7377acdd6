"""Write rowferry transforms and type mappers in Python. This part runs under any Python, for tests too.

Values are `None`, `bool`, `int`, `float`, `Decimal`, `str` (JSON too), `bytes`, `UUID`, `date`, `datetime`
(in UTC for an instant) and `timedelta` (for times of day too). What Python has no value for, such as a zero
date, arrives as its text. Any column can be given text in place of its value.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


class Reject(Exception):
    """Raise this to reject a row, with a reason. Any other exception does too, under its own name."""


class Row(dict[str, Any]):
    """The columns that the guest reads, by name."""

    operation: str = "copy"
    """`copy`, `insert`, `update` or `delete`."""


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    """A portable type, such as `int32` or `text(40)`."""
    nullable: bool = True
    native: str = ""
    comment: str = ""


@dataclass
class Table:
    """A table, and what the guest declares about it. Only the columns that it reads reach it."""

    engine: str
    schema: str
    name: str
    key: list[str]
    fields: list[Field]
    config: Any
    reads: dict[str, Field] = field(default_factory=dict)
    writes: dict[str, Field] = field(default_factory=dict)
    drops: list[str] = field(default_factory=list)
    filters: bool = False
    fan_out_key: list[str] = field(default_factory=list)

    def read(self, name: str) -> Field:
        for found in self.fields:
            if found.name == name:
                return self.reads.setdefault(name, found)
        raise Reject(f"there is no column `{name}`; the columns are {', '.join(each.name for each in self.fields)}")

    def edit(self, name: str, type: str | None = None, nullable: bool | None = None) -> None:
        """Reads a column and writes it, with its own type and nullability unless others are given."""
        old = self.read(name)
        self.add(name, type or old.type, old.nullable if nullable is None else nullable)

    def add(self, name: str, type: str, nullable: bool = True) -> None:
        """Writes a new column, or replaces one. It is NULL in rows that lack it."""
        self.writes[name] = Field(name, type, nullable)

    def drop(self, name: str) -> None:
        self.drops.append(name)

    def filter(self) -> None:
        """Allows `row` to return None."""
        self.filters = True

    def fan_out(self, name: str, type: str) -> None:
        """Allows `row` to give several rows. This new column tells them apart, and joins the key."""
        self.add(name, type, nullable=False)
        self.filter()
        self.fan_out_key.append(name)


class Guest:
    """Subclass this once, in guest.py. An instance handles one table, and may be replaced between batches."""

    def __init__(self, table: Table) -> None:
        """Declares the columns that the guest reads and writes."""

    def row(self, row: Row) -> dict[str, Any] | Iterable[dict[str, Any]] | None:
        """Returns the output row, several, or None to leave the row out. `print` writes to rowferry's log."""
        return row

    def map_type(self, field: Field, target_engine: str, proposal: str) -> str | None:
        """For a type mapper: the target type of a column, or None to agree with the proposal."""
        return None
