"""A new token count, whose first steps run on the kernels of another while its own compile."""

import subprocess
import sys
from pathlib import Path

import octile.pytorch as te
from octile import _native
from twins import TwinTest, block


class StandIns(TwinTest):
    def test_they_are_right_and_the_process_ends_well_while_it_compiles(self) -> None:
        result = subprocess.run(
            [sys.executable, __file__], cwd=Path(__file__).parent, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, 0, result.stderr)

    def train_on_many_lengths(self) -> None:
        options = {"hidden_dropout": 0, "attention_dropout": 0, "attn_input_format": "bshd"}
        for precision in "bf16", "delayed":
            for length in 70, 5, 200, 33:
                layer = te.TransformerLayer(64, 96, 2, **options)  # type: ignore[arg-type]
                self.assert_matches(
                    layer, lambda x, w: block(x, w, 32), [(2, length, 64)], precision
                )


if __name__ == "__main__":
    _native._COMPILING_DEVICES = ("cuda", "cpu")
    test = StandIns()
    test.setUp()
    test.train_on_many_lengths()
