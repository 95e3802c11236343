"""runtime/ is one CMake target, so the build cannot see an include in it that points upwards."""

import re
import unittest
from pathlib import Path

RUNTIME = Path(__file__).resolve().parents[2] / "runtime"

# As in docs/architecture.md. Each folder may include those before it.
ORDER = (
    *("device", "tensor", "memory", "functional", "io", "tuning", "fp8", "nn", "ranks"),
    *("report", "models", "infer", "train", "convert"),
)
# A Context may tune a problem on its first use, and the tuner runs candidates on a Context.
EXCEPTIONS = {("tensor/context.cpp", "tuning/tuner.h")}


class Layering(unittest.TestCase):
    def test_includes_point_one_way(self) -> None:
        def height(path: str) -> int:
            return ORDER.index(path.partition("/")[0])

        includes = {
            (source.relative_to(RUNTIME).as_posix(), header)
            for source in [*RUNTIME.rglob("*.h"), *RUNTIME.rglob("*.cpp")]
            for header in re.findall(r'#include "octile/runtime/(.*)"', source.read_text("utf-8"))
        }
        upwards = {
            (source, header) for source, header in includes if height(header) > height(source)
        }
        self.assertEqual(upwards, EXCEPTIONS)
