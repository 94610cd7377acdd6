"""The other tools' commands for a first load. Each makes the same tables and keys, and leaves the binlog on."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from servers import Database
from tables import Shape

TOOLS = Path(os.environ["ROWFERRY_TOOLS"])


@dataclass(frozen=True)
class Job:
    shape: Shape
    source: Database
    target: Database
    folder: Path

    def steps(self) -> tuple[list[str], list[str]]:
        return self.shape.held_by(self.source.engine).steps(self.target.engine)

    def file(self, name: str, lines: list[str], end: str = ";") -> str:
        (self.folder / name).write_text("".join(f"{line}{end}\n" for line in lines))
        return str(self.folder / name)


def shell(*lines: str) -> list[str]:
    return ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]


def together(*lines: str) -> str:
    """Shell that runs these at once, and fails if one does."""
    started = [f"{line} & job{place}=$!" for place, line in enumerate(lines)]
    return "\n".join([*started, *(f"wait $job{place}" for place in range(len(lines)))])


def mysql_options(database: Database) -> list[str]:
    at = urlsplit(database.url)
    return [f"--host={at.hostname}", f"--port={at.port}", f"--user={at.username}", f"--password={at.password}"]


def client(database: Database, *arguments: str) -> str:
    """Shell that starts psql or mysql."""
    if database.engine == "postgres":
        psql = [f"{os.environ['POSTGRES_BIN']}/psql", "-Xq", "-v", "ON_ERROR_STOP=1", f"{database.url}?sslmode=disable"]
        return shlex.join([*psql, *arguments])
    mysql = [f"{os.environ['MYSQL_BIN']}/mysql", "--no-defaults", "--ssl-mode=disabled", "--get-server-public-key"]
    return shlex.join([*mysql, "--local-infile", *mysql_options(database), database.name, *arguments])


def duck(job: Job, statements: list[str]) -> list[str]:
    program = str(Path(__file__).with_name("duck.py"))
    return [sys.executable, "-B", program, job.source.url, job.target.url, job.file("duck.sql", statements)]


def in_target(job: Job, statements: list[str]) -> list[str]:
    """DuckDB's SQL that has the target run these itself."""
    if job.target.engine == "postgres" and statements:
        return [f"CALL postgres_execute('target', $${'; '.join(statements)}$$, prepare = false)"]
    return [f"CALL mysql_execute('target', $${text}$$)" for text in statements]


def duckdb(job: Job, columns: str = "*", settings: Sequence[str] = ()) -> list[str]:
    """Into SQLite it builds no key, and beside Hudi it writes plain Parquet."""
    tables, (before, after) = job.shape.tables, job.steps()
    if job.target.engine == "hudi":
        return duck(job, [f"COPY source.{table} TO '{job.target.name}/{table}.parquet'" for table in tables])
    if job.target.engine == "sqlite":
        return duck(job, [f"CREATE TABLE target.{table} AS FROM source.{table}" for table in tables])
    rows = [f"INSERT INTO target.{table} SELECT {columns} FROM source.{table}" for table in tables]
    # It is fastest with tables of its own making, but would keep JSON as text, and give MySQL's no key.
    if job.target.engine == "postgres" and "jsonb" not in job.shape.columns.values():
        before, rows = [], [f"CREATE TABLE target.{table} AS SELECT {columns} FROM source.{table}" for table in tables]
    return duck(job, [*settings, *in_target(job, before), "BEGIN", *rows, *in_target(job, after), "COMMIT"])


def piped(job: Job, before: list[str], after: list[str], into: str = "t0") -> list[str]:
    steps = [*before, f"COPY {into} FROM STDIN (FORMAT binary)", *after]
    load = client(job.target, "--single-transaction", *(word for step in steps for word in ("-c", step)))
    return shell(f"{client(job.source, '-c', 'COPY t0 TO STDOUT (FORMAT binary)')} | {load}")


def pipe(job: Job) -> list[str]:
    """A process for each table would be slow, so many go through pg_dump."""
    if job.shape.count == 1:
        return piped(job, *job.steps())
    dump = f"{os.environ['POSTGRES_BIN']}/pg_dump '{job.source.url}?sslmode=disable'"
    return shell(f"{dump} | {client(job.target, '--single-transaction')}")


def mydumper(job: Job, options: Sequence[str] = ()) -> list[str]:
    programs, dump = TOOLS / "mydumper/usr/bin", job.folder / "dump"
    dumping = [f"--database={job.source.name}", f"--outputdir={dump}", "--rows=150000", "--trx-consistency-only"]
    loading = [f"--database={job.target.name}", f"--directory={dump}", "--enable-binlog", *options]
    return shell(
        f"export LD_LIBRARY_PATH={':'.join(map(str, TOOLS.glob('mydumper/**/*-linux-gnu')))}",
        # The login plugin, if the client library was unpacked because the system has none.
        *(f"export MARIADB_PLUGIN_DIR={plugins}" for plugins in TOOLS.glob("mydumper/**/libmariadb3/plugin")),
        f"rm -rf {dump}",
        shlex.join([f"{programs}/mydumper", *mysql_options(job.source), *dumping]),
        shlex.join([f"{programs}/myloader", *mysql_options(job.target), *loading]),
    )


def java(peer: str, *arguments: str) -> list[str]:
    return ["java", "-XX:+UseParallelGC", "-cp", f"{TOOLS / peer}:{TOOLS / peer}/*", "Peer", *arguments]


def jdbc(database: Database) -> dict[str, object]:
    """MariaDB's driver is the faster one for MySQL too."""
    at = urlsplit(database.url)
    url = f"postgresql://{at.hostname}:{at.port}{at.path}?sslmode=disable&reWriteBatchedInserts=true"
    own: dict[str, object] = {"url": f"jdbc:{url}"}
    if database.engine == "mysql":
        options = "permitMysqlScheme&sslMode=disable&rewriteBatchedStatements=true&allowPublicKeyRetrieval=true"
        own = {"url": f"jdbc:mysql://{at.hostname}:{at.port}{at.path}?{options}", "driver": "org.mariadb.jdbc.Driver"}
    return {"connector": "jdbc", "table-name": "t0", "username": at.username, "password": at.password or "-", **own}


def flink(job: Job) -> list[str]:
    """Two partitioned readers, and rewritten batches of 10,000."""
    key = job.shape.key[0]
    least, most = job.source.execute(f"SELECT min({key}), max({key}) FROM t0")[0]
    parts = {"column": key, "num": 2, "lower-bound": least, "upper-bound": most}
    reading = {f"scan.partition.{name}": value for name, value in parts.items()}
    reading |= {"scan.fetch-size": 10_000, "scan.auto-commit": "false"}
    writing = {"sink.buffer-flush.max-rows": 10_000, "sink.parallelism": 2}
    columns = ", ".join(f"{name} {ty}" for name, ty in job.shape.columns.items())
    statements = []
    for name, options in {"source": jdbc(job.source) | reading, "target": jdbc(job.target) | writing}.items():
        listed = ", ".join(f"'{option}' = '{value}'" for option, value in options.items())
        statements.append(f"CREATE TABLE `{name}` ({columns}) WITH ({listed})")
    script = job.file("flink.sql", [*statements, "INSERT INTO `target` SELECT * FROM `source`"], end="")
    before, after = job.steps()
    return shell(
        f"{client(job.target)} <{job.file('before.sql', before)}",
        shlex.join(java("flink", script)),
        *[f"{client(job.target)} <{job.file('after.sql', after)}"] * bool(after),
    )
