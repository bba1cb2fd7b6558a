"""Spares a scratch environment the compiling of the libraries that this one has too.

As a script, it takes that environment's folder.
"""

import os
import sys
import sysconfig
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path


def share_bytecode(venv):
    """uv links both environments' files to its cache, so a file that is the same is known to be."""
    ours = Path(sysconfig.get_path("purelib"))
    theirs = Path(venv) / ours.relative_to(sys.prefix)
    for source in theirs.rglob("*.py"):
        twin, compiled = ours / source.relative_to(theirs), Path(cache_from_source(source))
        with suppress(OSError):  # it is compiled when it is imported
            if source.samefile(twin):
                compiled.parent.mkdir(exist_ok=True)
                os.link(cache_from_source(twin), compiled)


if __name__ == "__main__":
    share_bytecode(sys.argv[1])
