#!/usr/bin/env python3
"""Trains a model on a text, prunes it 2:4, and fine-tunes it under the mask.

Flags that this script does not know go to the first `octile train`. Exits with status 1 unless the
held-out loss comes back to within 0.05 of the dense model's.
"""

import sys
import tempfile

from command import Table, make_parser, run_octile

TOLERANCE = 0.05


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--data", required=True, help="text, whose last tenth is held out")
    parser.add_argument("--tuning-steps", type=int, default=200, help="after pruning (200)")
    arguments, train_flags = parser.parse_known_args()
    table = Table({"model": "", "held-out loss": ".4f", "over dense": "+.4f"}, arguments.json)
    losses = []

    def train(name: str, *flags: str) -> None:
        summary = run_octile(arguments.octile, "train", f"--data={arguments.data}", *flags)[-1]
        losses.append(summary["validation_loss"])
        table.add(
            {"model": name, "held-out loss": losses[-1], "over dense": losses[-1] - losses[0]}
        )

    with tempfile.TemporaryDirectory() as scratch:
        dense, pruned = f"{scratch}/dense", f"{scratch}/pruned"
        train("dense", "--batch=32", *train_flags, f"--out={dense}")
        run_octile(arguments.octile, "convert", "--model", dense, "--out", pruned, "--sparsity=2:4")
        train("pruned", f"--init={pruned}", "--steps=1", "--lr=0")
        steps = f"--steps={arguments.tuning_steps}"
        train("fine-tuned", f"--init={pruned}", steps, "--warmup=10")
        # Some of what comes back is only further training, which this row shows.
        train("dense, as long", f"--init={dense}", steps, "--warmup=10")
    sys.exit(0 if losses[2] <= losses[0] + TOLERANCE else 1)


if __name__ == "__main__":
    main()
