"""Time rowferry beside its peers, and check every result."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import changes
import copies
import guests
import lake
import reruns
import service
import verify
from race import Race


def in_folder(run: Callable[[Path], None], race: Race) -> None:
    with tempfile.TemporaryDirectory(dir=race.folder) as folder:
        run(Path(folder))


OWN_TABLES = {"hudi-updates": lake.run, "verify": verify.run, "guests": guests.run}
OWN_TABLES |= {part: partial(service.run, [part]) for part in ("lag", "idle", "reloads")}
PARTS = (
    copies.PARTS | reruns.PARTS | changes.PARTS | {part: partial(in_folder, run) for part, run in OWN_TABLES.items()}
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--route", action="append", default=[], help="only this route, such as mysql-postgres")
    parser.add_argument("--peer", action="append", default=[], help="only this peer, or `floor`, or `none`")
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool (default: 3)")
    parser.add_argument("--folder", type=Path, help="keep the data files here, for the next time")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        race = Race(options.folder or Path(folder), options.runs, options.route, options.peer)
        for part in options.parts or PARTS:
            PARTS[part](race)
            if options.json:
                race.save(options.json)


if __name__ == "__main__":
    main()
