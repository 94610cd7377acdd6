"""Install conda-forge packages into a folder, where micromamba is missing: conda_install.py FOLDER PACKAGE..."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(prefix: Path, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=prefix.parent / "conda-cache", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
