"""The `octile` command."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.environ.setdefault("OCTILE_PYTHON", sys.executable)
    os.execv(Path(__file__).parent / "bin" / "octile", ["octile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
