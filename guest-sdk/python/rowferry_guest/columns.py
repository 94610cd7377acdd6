"""Python values to and from the ABI's buffers."""

from array import array
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

Buffers = tuple[bytes, list[int], bytes]
"""Validity, offsets and data."""


def kind(portable: str) -> str:
    return portable.partition("(")[0]


def packing(portable: str) -> str | None:
    """The `array` code of a type that crosses as numbers."""
    name = kind(portable)
    if name.startswith("float"):
        return "d"
    return "q" if name == "bool" or (name.startswith(("int", "uint")) and name != "uint64") else None


def as_text(portable: str) -> bool:
    return packing(portable) is None and kind(portable) not in ("bytes", "binary")


def read_clock(text: str) -> timedelta:
    hours, minutes, seconds = text.lstrip("-").split(":")
    size = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds).scaleb(6)))
    return -size if text.startswith("-") else size


def or_text(read: Callable[[str], Any]) -> Callable[[str], Any]:
    def attempt(text: str) -> Any:
        try:
            return read(text)
        except ValueError:
            return text

    return attempt


READERS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "uint64": int,
    "bits": int,
    "decimal": Decimal,
    "numeric": Decimal,
    "uuid": UUID,
    "time": read_clock,
    "duration": read_clock,
    "date": or_text(date.fromisoformat),
    "datetime": or_text(datetime.fromisoformat),
    "instant": or_text(datetime.fromisoformat),
}


def spell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, timedelta):
        seconds = abs(value) // timedelta(seconds=1)
        sign = "-" if value < timedelta() else ""
        return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{abs(value).microseconds:06}"
    if not isinstance(value, int | float | date | time | UUID):
        raise TypeError(f"{type(value).__name__} is not text: use str(), decode() or json.dumps()")
    return str(value)


def decode(portable: str, validity: bytes, offsets: list[int], data: bytes) -> list[Any]:
    values: list[Any]
    if code := packing(portable):
        values = array(code, data).tolist()
    elif as_text(portable):
        values = [data[start:end].decode() for start, end in pairwise(offsets)]
    else:
        values = [data[start:end] for start, end in pairwise(offsets)]
    if validity:
        values = [value if validity[row >> 3] >> (row & 7) & 1 else None for row, value in enumerate(values)]
    read = READERS.get(kind(portable))
    return [None if value is None else read(value) for value in values] if read else values


def encode(portable: str, values: list[Any]) -> Buffers:
    validity = b""
    if None in values:
        bits = "".join("0" if value is None else "1" for value in reversed(values))
        validity = int(bits, 2).to_bytes((len(values) + 7) // 8, "little")
    if code := packing(portable):
        numbers = [0 if value is None else value for value in values]
        return validity, [], array(code, numbers).tobytes()
    if as_text(portable):
        values = [b"" if value is None else spell(value).encode() for value in values]
    else:
        values = [value or b"" for value in values]
    return validity, list(accumulate(map(len, values), initial=0)), b"".join(values)
