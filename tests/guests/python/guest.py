"""See ../README.md."""

import os
import socket
import time

from rowferry_guest import Guest, Reject


def attempt(action):
    try:
        return repr(action())
    except Exception as error:
        return type(error).__name__


class Exercise(Guest):
    def __init__(self, table):
        self.mode, self.name, self.config = table.config["mode"], table.name, table.config
        if self.mode == "echo":
            for field in table.fields:
                table.edit(field.name)
        elif self.mode == "split":
            table.read("tags")
            table.drop("tags")
            table.fan_out("place", "int32")
            table.add("word", "text")
            table.add("note", "text")
        else:
            table.add("found", "text")

    def row(self, row):
        if self.mode == "echo":
            return row
        if self.mode == "split":
            return self.split(row)
        if self.mode == "sleep":
            time.sleep(100_000)
        print("looking around")
        attempts = [
            lambda: dict(os.environ),
            lambda: os.listdir("/"),
            lambda: open(self.config["file"]).read(),  # noqa: SIM115
            lambda: socket.socket().connect(("127.0.0.1", self.config["port"])),
        ]
        return {"found": " ".join(map(attempt, attempts))}

    def split(self, row):
        for place, word in enumerate((row["tags"] or "").split()):
            if word == "bad":
                raise Reject("a bad tag")
            if word == "stray":
                yield {**row, "place": place, "tags": "changed"}
            yield {"place": place, "word": word, "note": f"{self.name} {row.operation}"}

    def map_type(self, field, target_engine, proposal):
        return "bigint" if field.name == "n" else None
