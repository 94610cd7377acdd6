"""check.py ROWFERRY: the Spark driver on three executors, into PostgreSQL and Hudi, beside a plain run."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from servers import Database

ROWFERRY = sys.argv[1]
ROWS = 60_000
SECRETS = {"SOURCE_PASSWORD": "open-sesame-1", "HASH_SECRET": "open-sesame-2"}
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "SPARK_DAEMON_MEMORY": "256m"}


def wait_until(what, holds):
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


@contextmanager
def started(command, log, **variables):
    with log.open("w") as file:
        environment = os.environ | LOOPBACK | variables
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def cluster(folder):
    """Its processes have none of the secrets."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, on_loopback = f"spark://127.0.0.1:{port}", ["--host", "127.0.0.1", "--webui-port", "0"]
    with ExitStack() as running:
        master = ["spark-class", "org.apache.spark.deploy.master.Master", *on_loopback, "--port", str(port)]
        running.enter_context(started(master, folder / "master.log"))
        wait_until("the master is up", lambda: "I have been elected" in (folder / "master.log").read_text())
        worker = ["spark-class", "org.apache.spark.deploy.worker.Worker", *on_loopback, "--cores", "1", url]
        homes = [folder / f"worker-{number}" for number in range(3)]
        workers = [
            running.enter_context(started(worker, home.with_suffix(".log"), SPARK_WORKER_DIR=str(home)))
            for home in homes
        ]
        wait_until("the workers are up", lambda: (folder / "master.log").read_text().count("Registering worker") == 3)
        yield url, workers


def family(pid):
    """A process and those below it, each with its command line."""
    with suppress(FileNotFoundError, ProcessLookupError):
        yield pid, Path(f"/proc/{pid}/cmdline").read_text()
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                for child in (thread / "children").read_text().split():
                    yield from family(int(child))


def rowferry(*arguments):
    return subprocess.run([ROWFERRY, *arguments], env=os.environ | SECRETS, check=True, stdout=subprocess.PIPE).stdout


def write_pipeline(file, source, target, **keys):
    guest = {"wasm": "../guests/email.wasm", "config": {"min_age": 18}}
    hashed = {"hash": {"columns": "name", "secret": "${HASH_SECRET}"}}
    url = re.sub(r"//[^@]*@", "//spark:${SOURCE_PASSWORD}@", source.url)
    tables = [{"from": "people", "chunk_rows": 2000, "transforms": [guest, hashed]}, "notes"]
    file.write_text(json.dumps({"source": url, "target": target.url, "tables": tables, **keys}))
    return file


def submit(folder, url, workers, pipeline):
    settings = ["ui.enabled=false", "executor.memory=512m", "eventLog.enabled=true", f"eventLog.dir={folder}"]
    # One plain file, so that it can be searched for the secrets.
    settings += ["eventLog.compress=false", "eventLog.rolling.enabled=false"]
    options = [word for setting in settings for word in ("--conf", f"spark.{setting}")]
    command = ["spark-submit", "--master", url, *options, folder.parent / "driver.py", pipeline]
    command += ["--rowferry", ROWFERRY, "--chunks-per-task", "2"]
    log, killed, lines, copiers = folder / f"{pipeline.stem}.log", None, set(), set()
    with started(command, log, **SECRETS) as driver:
        while driver.poll() is None:
            lines |= {line for root in [driver, *workers] for _, line in family(root.pid)}
            executors = [pid for worker in workers for pid, line in family(worker.pid) if "ExecutorBackend" in line]
            copying = [pid for pid in executors if any("rowferry\0copy\0" in line for _, line in family(pid))]
            copiers |= set(copying)
            if not killed and copying and log.read_text().count("Finished task") >= 4:
                os.kill(killed := copying[0], signal.SIGKILL)
            time.sleep(0.1)
    said = log.read_text()
    assert driver.returncode == 0, said[-4000:]
    assert killed and "ExecutorLostFailure" in said, "no task was lost"
    assert len(copiers) >= 3, f"only {len(copiers)} executors copied"
    assert not any(secret in line for line in lines for secret in SECRETS.values()), "a secret is in a command line"


def main(folder):
    source = Database("mysql", "shop")
    source.recreate()
    source.execute(
        f"CREATE USER spark IDENTIFIED BY '{SECRETS['SOURCE_PASSWORD']}'",
        "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO spark",
        "CREATE TABLE people (id int PRIMARY KEY, name varchar(40), email varchar(60), age int, INDEX by_age (age))",
        "CREATE TABLE notes (body text)",
        "INSERT INTO notes VALUES ('twice'), ('twice')",
        f"SET cte_max_recursion_depth = {ROWS}",
        "INSERT INTO people WITH RECURSIVE numbers (n) AS "
        f"(SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ROWS}) "
        "SELECT n, concat('name ', n), concat('user', n, '@example.com'), n % 90 FROM numbers",
    )
    for name in ("guests", "pipelines", "spark"):
        (folder / name).mkdir()
    shutil.copy("guest-sdk/built/email.wasm", folder / "guests")
    (folder / "driver.py").write_bytes(rowferry("print", "spark-driver"))
    with cluster(folder / "spark") as (url, workers):
        for engine in ("postgres", "hudi"):
            spread, plain = (
                Database(engine, str(folder / name) if engine == "hudi" else name) for name in ("spread", "plain")
            )
            for target in (spread, plain):
                target.recreate()
            slowly = {"limits": {"rows_per_second": 2000}}
            submit(
                folder / "spark",
                url,
                workers,
                write_pipeline(folder / f"pipelines/{engine}.yaml", source, spread, **slowly),
            )
            rowferry("verify", write_pipeline(folder / f"pipelines/{engine}.yaml", source, spread))
            rowferry("run", write_pipeline(folder / "pipelines/plain.yaml", source, plain))
            for query in ("SELECT id, name, email, age FROM people ORDER BY id", "SELECT body FROM notes"):
                assert spread.execute(query) == plain.execute(query) != [], f"{engine}: {query}"
            print(f"{engine}: the cluster's copy equals a run's")
    files = [path for path in (folder / "spark").rglob("*") if path.is_file()]
    assert any(path.name == "stderr" for path in files) and any(path.name.startswith("app-") for path in files)
    assert not [path for path in files if b"open-sesame" in path.read_bytes()], "a secret is in Spark's files"


with tempfile.TemporaryDirectory() as name:
    main(Path(name))
