#!/usr/bin/env python3
"""Watches host and device memory through a long run that also evaluates and saves.

Other flags go to `octile train`, which needs --data. Device memory is all that the first GPU
holds, so nothing else should use it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from command import Row, Table, make_parser

COLUMNS = {"step": "", "loss": ".3f", "host_mib": ".1f", "device_mib": "", "open_files": ""}


def sample(process: int) -> Row:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    row: Row = {
        "host_mib": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "open_files": len(os.listdir(f"/proc/{process}/fd")),
    }
    if shutil.which("nvidia-smi"):
        query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        row["device_mib"] = int(subprocess.check_output(["nvidia-smi", *query]))
    return row


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--every", type=int, default=500, help="evaluate, save and look this often")
    arguments, flags = parser.parse_known_args()
    every = arguments.every

    table = Table(COLUMNS, arguments.json)
    with tempfile.TemporaryDirectory() as folder:
        flags += [f"--steps={arguments.steps}", f"--eval-every={every}", f"--save-every={every}"]
        command = [arguments.octile, "train", *flags, f"--out={folder}/run", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as training:
            for line in map(json.loads, training.stdout or ()):
                # Halfway between two saves, whose own buffers come and go.
                if "ms" in line and line["step"] % every == every // 2:
                    table.add({"step": line["step"], "loss": line["loss"], **sample(training.pid)})
    sys.exit(training.returncode)


if __name__ == "__main__":
    main()
