"""Timing whole processes."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float


def measure(command: list[str]) -> Cost:
    """A process's peak memory starts at its parent's, so a fresh and small one launches the command."""
    launched = subprocess.run([sys.executable, "-BS", __file__, *command], capture_output=True, text=True, check=False)
    if launched.returncode:
        raise RuntimeError(f"{command} failed: {launched.stderr[-2000:]}")
    return Cost(*json.loads(launched.stdout))


def launch(command: list[str]) -> int:
    started = time.perf_counter()
    process = os.posix_spawnp(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, usage = os.wait4(process, 0)
    cost = Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
    print(json.dumps(astuple(cost)))
    return os.waitstatus_to_exitcode(status)


def median(costs: list[Cost]) -> Cost:
    return Cost(
        statistics.median(cost.wall for cost in costs),
        statistics.median(cost.cpu for cost in costs),
        statistics.median(cost.megabytes for cost in costs),
    )


if __name__ == "__main__":
    sys.exit(launch(sys.argv[1:]))
