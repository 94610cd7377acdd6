"""TPC-H's lineitem table, from tpchgen-cli."""

import subprocess
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from servers import Database

COLUMNS = """
    l_orderkey bigint NOT NULL, l_partkey bigint NOT NULL, l_suppkey bigint NOT NULL, l_linenumber integer NOT NULL,
    l_quantity decimal(15,2) NOT NULL, l_extendedprice decimal(15,2) NOT NULL, l_discount decimal(15,2) NOT NULL,
    l_tax decimal(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
    l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
    l_shipinstruct varchar(25) NOT NULL, l_shipmode varchar(10) NOT NULL, l_comment varchar(44) NOT NULL"""
KEY = "PRIMARY KEY (l_orderkey, l_linenumber)"


def generate(folder: Path, scale: float) -> Path:
    command = [
        "tpchgen-cli",
        "csv",
        "--quiet",
        f"--scale-factor={scale}",
        "--tables=lineitem",
        f"--output-dir={folder}",
    ]
    subprocess.run(command, check=True)
    return folder / "lineitem.csv"


def load(database: Database, csv: Path) -> None:
    database.recreate()
    database.execute(f"CREATE TABLE lineitem ({COLUMNS}, {KEY})")
    if database.engine == "mysql":
        database.execute(
            "SET GLOBAL local_infile = ON",
            f"LOAD DATA LOCAL INFILE '{csv}' INTO TABLE lineitem "
            "FIELDS TERMINATED BY ',' ENCLOSED BY '\"' IGNORE 1 LINES",
            "ANALYZE TABLE lineitem",
        )
        return
    statement = "COPY lineitem FROM STDIN (FORMAT csv, HEADER)"
    with closing(database.connect()) as connection, csv.open("rb") as file, connection.cursor().copy(statement) as copy:
        while piece := file.read(1 << 20):
            copy.write(piece)
    database.execute("VACUUM ANALYZE lineitem")


def checksum(database: Database) -> tuple[int, ...]:
    """Differs if a row is missing, doubled or changed in its key, price or comment's length."""
    sums = "count(*), sum(l_orderkey * l_linenumber), sum(round(l_extendedprice * 100)), sum(length(l_comment))"
    return tuple(int(Decimal(str(value))) for value in database.execute(f"SELECT {sums} FROM lineitem")[0])
