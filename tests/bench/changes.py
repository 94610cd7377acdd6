"""A backlog of changes, applied by rowferry and by the servers' own replication; and one huge transaction."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from copies import ROWFERRY
from measure import Cost, measure
from servers import Database

ROWS = 200_000
TRANSACTIONS = 75_000
HUGE = 5_000_000
TABLE = "CREATE TABLE account (id bigint PRIMARY KEY, balance bigint NOT NULL, note varchar(60) NOT NULL)"
# Updates are spread over rows that stay. The oldest of the others are deleted.
TRANSACTION = f"""
    UPDATE account SET balance = balance - 1 WHERE id = {TRANSACTIONS} + 1 + n * 7919 % {ROWS - TRANSACTIONS};
    UPDATE account SET balance = balance + 1 WHERE id = {TRANSACTIONS} + 1 + n * 10007 % {ROWS - TRANSACTIONS};
    DELETE FROM account WHERE id = n;
    INSERT INTO account VALUES ({ROWS} + n, n, concat('an account that was opened later, number ', n));
    COMMIT;"""


def fill(source: Database, rows: int) -> None:
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))
    places = range(len(str(rows - 1)))
    number = " + ".join(f"{10**place} * p{place}.d" for place in places)
    tables = ", ".join(f"({digits}) AS p{place}" for place in reversed(places))
    source.execute(
        "INSERT INTO account SELECT n, 100, concat('an account from the first day, number ', n) "
        f"FROM (SELECT 1 + {number} AS n FROM {tables}) AS numbers WHERE n <= {rows} ORDER BY n"
    )


def write_backlog(source: Database) -> None:
    """Without waiting for the disk, which would only make the benchmark longer."""
    if source.engine == "postgres":
        loop = f"DO $$ BEGIN FOR n IN 1..{TRANSACTIONS} LOOP {TRANSACTION} END LOOP; END $$"
        source.execute("SET synchronous_commit = off", loop, "CHECKPOINT")
        return
    source.execute(
        "SET sql_log_bin = 0",
        f"CREATE PROCEDURE work() BEGIN DECLARE n bigint DEFAULT 0; WHILE n < {TRANSACTIONS} DO "
        f"SET n = n + 1; START TRANSACTION; {TRANSACTION} END WHILE; END",
        "SET sql_log_bin = 1, GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0",
        "CALL work()",
        "SET GLOBAL sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1",
    )


def checksum(database: Database) -> list[int]:
    sums = "count(*), sum(id), sum(id % 1000 * balance), sum(length(note))"
    return [int(value or 0) for value in database.execute(f"SELECT {sums} FROM account")[0]]


def check(source: Database, target: Database) -> None:
    if (found := checksum(target)) != (wanted := checksum(source)):
        raise RuntimeError(f"{target} has {found}, not {wanted}")


def follow(source: Database, target: Database, folder: Path) -> Callable[[], Cost]:
    """Copies the table. What it returns catches up, checks the result and frees the source."""
    target.recreate()
    pipeline = folder / f"changes-{target.engine}.yaml"
    pipeline.write_text(json.dumps({"source": source.url, "target": target.url, "mode": "cdc"}))
    measure([str(ROWFERRY), "run", str(pipeline)])

    def catch_up() -> Cost:
        cost = measure([str(ROWFERRY), "run", str(pipeline)])
        check(source, target)
        measure([str(ROWFERRY), "reset", str(pipeline)])
        return cost

    return catch_up


def wait_for(target: Database, row: int) -> None:
    while not target.execute(f"SELECT 1 FROM account WHERE id = {row}"):
        time.sleep(0.05)


def subscribe(source: Database) -> Callable[[], float]:
    """PostgreSQL's logical replication. What it returns catches up, and gives the seconds that took."""
    peer = Database("postgres", "subscriber")
    peer.recreate()
    source.execute("CREATE PUBLICATION peer FOR TABLE account")
    source.execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
    # Otherwise the worker starts up to five seconds late.
    peer.execute("ALTER SYSTEM SET wal_retrieve_retry_interval = 10", "SELECT pg_reload_conf()", TABLE)
    fill(peer, ROWS)
    peer.execute(
        f"CREATE SUBSCRIPTION peer CONNECTION '{source.url}?sslmode=disable' PUBLICATION peer "
        "WITH (create_slot = false, copy_data = false, enabled = false)"
    )
    return lambda: timed(source, peer, "ALTER SUBSCRIPTION peer ENABLE", "DROP SUBSCRIPTION peer")


def replicate(source: Database) -> Callable[[], float]:
    """The same with a MySQL replica."""
    peer, at = Database("replica", source.name), urlsplit(source.url)
    peer.recreate()
    peer.execute(TABLE)
    fill(peer, ROWS)
    file, offset, *_ = source.execute("SHOW BINARY LOG STATUS")[0]
    peer.execute(
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{at.hostname}', SOURCE_PORT = {at.port}, "
        f"SOURCE_USER = '{at.username}', SOURCE_PASSWORD = '{at.password}', GET_SOURCE_PUBLIC_KEY = 1, "
        f"SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}"
    )
    return lambda: timed(source, peer, "START REPLICA", "STOP REPLICA")


def timed(source: Database, peer: Database, start: str, stop: str) -> float:
    started = time.perf_counter()
    peer.execute(start)
    wait_for(peer, ROWS + TRANSACTIONS)
    seconds = time.perf_counter() - started
    peer.execute(stop)
    check(source, peer)
    return seconds


def backlog(peers: bool, folder: Path) -> None:
    print(f"\n{TRANSACTIONS:,} transactions of four changes on {ROWS:,} rows, one run\n")
    print("| route | tool | wall s | changes/s | peak MB | wall ÷ rowferry's |\n|---|---|--:|--:|--:|--:|")
    for engine, targets, peer in [("postgres", ["postgres"], subscribe), ("mysql", ["replica", "postgres"], replicate)]:
        source = Database(engine, "changes")
        source.recreate()
        source.execute(TABLE)
        fill(source, ROWS)
        ours = {target: follow(source, Database(target, "target"), folder) for target in targets}
        theirs = peer(source) if peers else None
        write_backlog(source)
        costs = {target: catch_up() for target, catch_up in ours.items()}
        lines = [(target, "rowferry", cost.wall, f"{cost.megabytes:.0f}") for target, cost in costs.items()]
        lines += [(targets[0], "built-in replication", theirs(), "")] if theirs else []
        for target, tool, wall, megabytes in lines:
            route, rate = f"{engine}-{target.replace('replica', 'mysql')}", 4 * TRANSACTIONS / wall
            print(
                f"| {route} | {tool} | {wall:.2f} | {rate:,.0f} | {megabytes} | {wall / costs[target].wall:.2f} |",
                flush=True,
            )


def transaction(folder: Path) -> None:
    print(f"\nOne transaction that inserts {HUGE:,} rows\n\n| route | wall s | peak MB |\n|---|--:|--:|")
    for engine in ["postgres", "mysql"]:
        source = Database(engine, "changes")
        source.recreate()
        source.execute(TABLE)
        catch_up = follow(source, Database("postgres", "target"), folder)
        fill(source, HUGE)
        cost = catch_up()
        print(f"| {engine}-postgres | {cost.wall:.2f} | {cost.megabytes:.0f} |", flush=True)
