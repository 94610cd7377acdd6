"""Scratch databases on the benchmark's servers."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pymysql


@dataclass(frozen=True)
class Database:
    """`engine` is mysql, replica (a second MySQL), postgres or sqlite. A SQLite database's name is its path."""

    engine: str
    name: str

    @property
    def url(self) -> str:
        server = "sqlite:/" if self.engine == "sqlite" else os.environ[f"ROWFERRY_TEST_{self.engine.upper()}"]
        return f"{server}/{self.name}"

    def connect(self) -> Any:
        if self.engine == "sqlite":
            return sqlite3.connect(self.name, isolation_level=None)
        if self.engine == "postgres":
            return psycopg.connect(self.url, autocommit=True, sslmode="disable")
        at = urlsplit(self.url)
        return pymysql.connect(
            host=at.hostname,
            port=at.port or 3306,
            user=at.username,
            password=at.password or "",
            database=self.name,
            autocommit=True,
            local_infile=True,
        )

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        """Returns the last statement's rows."""
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def administer(self, *statements: str) -> None:
        Database(self.engine, "postgres" if self.engine == "postgres" else "mysql").execute(*statements)

    def recreate(self) -> None:
        """Empties the database, and lets its server finish earlier work, which would slow the next run."""
        if self.engine == "sqlite":
            Path(self.name).unlink(missing_ok=True)
            return
        settle = "CHECKPOINT" if self.engine == "postgres" else "RESET BINARY LOGS AND GTIDS"
        self.administer(f"DROP DATABASE IF EXISTS {self.name}", f"CREATE DATABASE {self.name}", settle)
