"""The alias `transformer_engine`, each time in a new process."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BESIDE_A_REAL_ONE = """
import sys
sys.path.insert(0, sys.argv[1])
import octile
assert "torch" not in sys.modules
assert octile.install_as_transformer_engine() is False
import transformer_engine
assert transformer_engine.is_real
try:
    octile.install_as_transformer_engine(force=True)
except RuntimeError as error:
    print(error, file=sys.stderr)
del sys.modules["transformer_engine"]
assert octile.install_as_transformer_engine(force=True)
import transformer_engine
assert transformer_engine.pytorch is octile.pytorch
"""


class Alias(unittest.TestCase):
    def run_python(self, *arguments: str) -> str:
        done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_real_clients_train_save_and_resume(self) -> None:
        self.run_python(str(Path(__file__).with_name("clients.py")))

    def test_a_real_one_is_shadowed_only_when_asked(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "transformer_engine.py").write_text("is_real = True")
            messages = self.run_python("-c", BESIDE_A_REAL_ONE, folder)
        self.assertIn("stays in use", messages)
        self.assertIn("already imported", messages)
