"""The tables that are copied, and how they are made."""

import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import duckdb

from servers import Database

# Where an engine spells a type otherwise.
TYPES = {
    "mysql": {"uuid": "char(36)", "bytea": "longblob", "jsonb": "json", "timestamp": "datetime"},
    "sqlite": {"bigint": "integer", "decimal(15,2)": "real"},
}


@dataclass(frozen=True)
class Shape:
    name: str
    columns: dict[str, str]
    key: list[str]
    # Whole numbers whose sums differ if a row is missing, doubled or changed.
    sums: list[str]
    # DuckDB's query for the rows.
    rows: Callable[[Path], str]
    count: int = 1

    @property
    def tables(self) -> list[str]:
        return [f"t{number}" for number in range(self.count)]

    def held_by(self, engine: str) -> Shape:
        """With the types that a copy from this engine gives."""
        lost = {"mysql": {"uuid": "char(36)"}, "sqlite": {"integer": "bigint", "decimal(15,2)": "double precision"}}
        return replace(self, columns={name: lost.get(engine, {}).get(ty, ty) for name, ty in self.columns.items()})

    def create(self, engine: str, table: str, keyed: bool = True) -> str:
        columns = [f"{name} {TYPES.get(engine, {}).get(ty, ty)} NOT NULL" for name, ty in self.columns.items()]
        key = [f"PRIMARY KEY ({', '.join(self.key)})"] if self.key and keyed else []
        return f"CREATE TABLE {table} ({', '.join(columns + key)})"

    def steps(self, engine: str) -> tuple[list[str], list[str]]:
        """Statements before and after the rows. PostgreSQL builds a key fastest after them, and MySQL before."""
        late = engine == "postgres" and bool(self.key)
        keys = [f"ALTER TABLE {table} ADD PRIMARY KEY ({', '.join(self.key)})" for table in self.tables if late]
        return [self.create(engine, table, not late) for table in self.tables], keys

    def checksum(self, database: Database) -> list[int]:
        sums = ", ".join(["count(*)", *(f"sum({value})" for value in self.sums)])
        with closing(database.connect()) as connection, closing(connection.cursor()) as cursor:
            found: list[int] = []
            for table in self.tables:
                cursor.execute(f"SELECT {sums} FROM {table}")
                found += (int(Decimal(str(value or 0))) for value in cursor.fetchone())
        return found

    def source(self, engine: str, folder: Path) -> Database:
        """A database with these tables, which is made unless the server has it."""
        source = Database(engine, str(folder / self.name) if engine == "sqlite" else f"source_{self.name}")
        if source.exists():
            return source
        source.recreate()
        csv = folder / f"{self.name}.csv"
        if not csv.exists():
            duckdb.execute(f"COPY ({self.rows(folder)}) TO '{csv}' (HEADER false)")
        before, after = self.steps(engine)
        source.execute(*before)
        source.load(self.tables[0], self.columns, csv)
        source.execute(*(f"INSERT INTO {table} SELECT * FROM t0" for table in self.tables[1:]), *after, "SELECT 1")
        source.execute(
            {"postgres": "VACUUM ANALYZE", "mysql": f"ANALYZE TABLE {', '.join(self.tables)}"}.get(engine, "ANALYZE")
        )
        return source


def lineitem(name: str, scale: float) -> Shape:
    def rows(folder: Path) -> str:
        options = ["--quiet", f"--scale-factor={scale}", "--tables=lineitem", f"--output-dir={folder / f'{name}.tpch'}"]
        subprocess.run(["tpchgen-cli", "parquet", *options], check=True)
        return f"FROM '{folder}/{name}.tpch/lineitem.parquet'"

    kinds = {
        "bigint": "orderkey partkey suppkey",
        "integer": "linenumber",
        "decimal(15,2)": "quantity extendedprice discount tax",
        "char(1)": "returnflag linestatus",
        "date": "shipdate commitdate receiptdate",
        "varchar(25)": "shipinstruct",
        "varchar(10)": "shipmode",
        "varchar(44)": "comment",
    }
    columns = {f"l_{column}": ty for ty, names in kinds.items() for column in names.split()}
    sums = ["l_orderkey * l_linenumber", "l_suppkey", "round(l_extendedprice * 100)", "length(l_comment)"]
    return Shape(name, columns, ["l_orderkey", "l_linenumber"], sums, rows)


def made(name: str, rows: int, columns: dict[str, tuple[str, str]], sums: list[str], key: str = "id") -> Shape:
    """Each column has its type, and DuckDB's expression for row `n`."""
    values = ", ".join(f"{value} AS {column}" for column, (_, value) in columns.items())
    query = f"SELECT {values} FROM range(1, {rows + 1}) AS numbers(n)"
    return Shape(name, {column: ty for column, (ty, _) in columns.items()}, key.split(), sums, lambda _: query)


def noise(hashes: int, between: str = " ") -> str:
    return f"array_to_string(list_transform(range({hashes}), lambda i: md5(n || ':' || i)), '{between}')"


def orders(name: str, rows: int, key_type: str = "bigint", key_value: str = "n", key: str = "id") -> Shape:
    columns = {
        "id": (key_type, key_value),
        "customer": ("integer", "hash(n) % 100000"),
        "total": ("decimal(15,2)", "(hash(n, 1) % 1000000)::decimal(12) * 0.01"),
        "placed": ("timestamp", "TIMESTAMP '2024-01-01' + to_seconds(n)"),
        "note": ("varchar(80)", "left(sha256(n::text), 20 + n % 40)"),
    }
    return made(name, rows, columns, ["customer", "round(total * 100)", "length(note)"], key)


ID = {"id": ("bigint", "n")}
FIELD = "'\"field' || i || '\": {\"n\": ' || hash(n, i) % 100000 || ', \"text\": \"' || md5(n || '/' || i) || '\"}'"
DOCUMENT = f"'{{' || array_to_string(list_transform(range(15), lambda i: {FIELD}), ', ') || '}}'"
WIDE = [
    ("integer", "hash(n, {}) % 1000000"),
    ("varchar(20)", "left(md5(n || '/{}'), 12)"),
    ("decimal(15,2)", "(hash(n, {}) % 1000000)::decimal(12) * 0.01"),
    ("date", "DATE '2020-01-01' + (hash(n, {}) % 2000)::int"),
]
COLUMNS = {f"c{place}": (WIDE[place % 4][0], WIDE[place % 4][1].format(place)) for place in range(199)}

LINEITEM = lineitem("lineitem", 0.2)
TENFOLD = lineitem("tenfold", 2)
ORDERS = orders("orders", 1_000_000)
SHAPES = {
    "text": made(
        "text",
        40_000,
        {**ID, "body": ("text", noise(31)), "doc": ("jsonb", DOCUMENT)},
        ["id", "length(body)", "length(concat(doc))"],
    ),
    "blobs": made("blobs", 100, {**ID, "content": ("bytea", noise(65_536, ""))}, ["id", "length(content)"]),
    "columns": made("columns", 50_000, {**ID, **COLUMNS}, ["id", "c0", "length(c101)", "c196"]),
    "uuid": orders("uuid", 1_000_000, "uuid", "md5(n::text)::uuid"),
    # One row in a hundred is far from the others.
    "skewed": orders("skewed", 1_000_000, key_value="if(n <= 990000, n, 990000 + (n - 990000) * 1400)"),
    "keyless": orders("keyless", 1_000_000, key=""),
    "tables": replace(orders("tables", 100), count=1000),
    "ten-rows": orders("ten_rows", 10),
}
