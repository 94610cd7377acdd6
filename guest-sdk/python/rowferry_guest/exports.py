"""What the component exports: the Guest of guest.py, behind the generated bindings."""

import importlib
import json
import traceback
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err
from wit.exports.rowferry import guest_v1
from wit.exports.rowferry.guest_v1 import api

from rowferry_guest import Field, Guest, Reject, Row, Table, columns

OPERATIONS = ("copy", "insert", "update", "delete")

# A built guest cannot import anything more, and the standard library asks for these only when it needs them.
for module in ("_strptime", "encodings.ascii", "encodings.cp1252", "encodings.idna", "encodings.latin_1", "guest"):
    importlib.import_module(module)
if len(Guest.__subclasses__()) != 1:
    raise ImportError("guest.py must define exactly one subclass of rowferry_guest.Guest")
(OwnGuest,) = Guest.__subclasses__()


def reason(error: Exception) -> str:
    if isinstance(error, Reject):
        return str(error)
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    hint = "; a column must be declared with table.read or table.edit" if isinstance(error, KeyError) else ""
    return f"{type(error).__name__}: {error}{hint} ({frame.f_code.co_filename.rpartition('/')[2]}:{line})"


def undeclared(name: str) -> Reject:
    return Reject(f"the guest sets column `{name}`, which it has not declared with table.edit or table.add")


def answering[Answer](call: Callable[[], Answer]) -> Answer:
    try:
        return call()
    except Exception as error:
        raise Err(reason(error)) from None


def own_field(field: api.Field) -> Field:
    return Field(field.name, field.type, field.nullable, field.native, field.comment)


@api.guest
class Api(guest_v1.Api):
    # The bindings make a new Api for each call.
    table: Table
    guest: Guest

    def declare(self, table: api.Table, config: str) -> api.Declaration:
        fields = [own_field(field) for field in table.fields]
        own = Api.table = Table(table.engine, table.schema, table.name, table.key, fields, json.loads(config))
        Api.guest = answering(lambda: OwnGuest(own))
        reads = [api.Read(field.name, columns.as_text(field.type)) for field in own.reads.values()]
        writes = [
            api.Write(each.name, each.type, each.nullable, columns.as_text(each.type)) for each in own.writes.values()
        ]
        return api.Declaration(reads, writes, own.drops, own.filters, own.fan_out_key)

    def transform(self, batch: api.Batch) -> api.Output:
        return answering(lambda: self.each_row(batch))

    def map_type(self, field: api.Field, target_engine: str, proposal: str) -> str | None:
        return answering(lambda: self.guest.map_type(own_field(field), target_engine, proposal))

    def each_row(self, batch: api.Batch) -> api.Output:
        reads, handle = self.table.reads, self.guest.row
        read = zip(reads.values(), batch.columns, strict=True)
        inputs = [columns.decode(field.type, column.validity, column.offsets, column.data) for field, column in read]
        declared = reads.keys() | self.table.writes.keys()
        read_only = [(number, name) for number, name in enumerate(reads) if name not in self.table.writes]
        outputs: list[dict[str, Any]] = []
        sources: list[int] = []
        rejected = []
        for place, values in enumerate(zip(*inputs, strict=True) if inputs else [()] * batch.rows):
            row = Row(zip(reads, values, strict=False))
            if batch.operations:
                row.operation = OPERATIONS[batch.operations[place]]
            try:
                made = handle(row)
                # A generator may yield one dict again and again, changing it in between.
                rows = [made] if isinstance(made, dict) else [dict(each) for each in made or ()]
                for output in rows:
                    if not output.keys() <= declared:
                        raise undeclared(min(output.keys() - declared))
                    for number, name in read_only:
                        if (value := output.get(name, values[number])) is not values[number] and value != values[
                            number
                        ]:
                            raise undeclared(name)
            except Exception as error:
                rejected.append(api.Rejection(place, reason(error)))
                continue
            outputs += rows
            sources += [place] * len(rows)
        written = [
            columns.encode(field.type, [row.get(name) for row in outputs]) for name, field in self.table.writes.items()
        ]
        return api.Output(sources, [api.Column(*buffers) for buffers in written], rejected)
