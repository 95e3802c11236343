"""The manual: its links lead somewhere, and the code that it teaches is real and right."""

import re
import textwrap
import unittest
from pathlib import Path

from harness import OCTILE, CommandTest

ROOT = Path(__file__).resolve().parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
README = ROOT / "README.md"
GPU_TARGETS = ("sm_75", "sm_80", "sm_89", "sm_90a")


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


class Pages(unittest.TestCase):
    def test_links_lead_somewhere(self) -> None:
        for page in (README, *MANUAL):
            for file, anchor in links(page):
                with self.subTest(page=page.name, link=f"{file.name}#{anchor}"):
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(file))

    def test_the_readme_lists_every_page(self) -> None:
        self.assertEqual(set(MANUAL) - {file for file, _ in links(README)}, set())

    def test_the_tutorial_quotes_the_examples(self) -> None:
        sources = "".join(file.read_text("utf-8") for file in (ROOT / "examples").glob("*.cpp"))
        page = (ROOT / "docs/writing-kernels.md").read_text("utf-8")
        blocks = re.findall(r"^```cpp\n(.*?)^```", page, re.M | re.S)
        self.assertTrue(blocks)
        for block in blocks:
            forms = (block, textwrap.indent(block, "  "))
            self.assertTrue(any(form in sources for form in forms), f"not in examples/:\n{block}")
        softmax, matmul, tuning = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
        for block, name in ((softmax, "softmax"), (matmul, "matmul"), (tuning, "matmul")):
            self.assertIn(block, (ROOT / f"examples/{name}.py").read_text("utf-8"))

    def test_the_page_on_python_functions_quotes_its_example(self) -> None:
        page = (ROOT / "docs/python-functions.md").read_text("utf-8")
        attention, epilogue = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
        for block in (attention, epilogue):
            self.assertIn(block, (ROOT / "examples/flex_attention.py").read_text("utf-8"))

    def test_the_readme_quotes_the_kernel(self) -> None:
        (kernel,) = re.findall(
            r"^```python\n(@octile.*?)^```", README.read_text("utf-8"), re.M | re.S
        )
        self.assertIn(kernel, (ROOT / "examples/softmax.py").read_text("utf-8"))


class TutorialKernels(CommandTest):
    def command(self, arguments: tuple[str, ...]) -> list[str]:
        return [str(Path(OCTILE).with_name("check_kernels")), *arguments]

    def test_they_agree_with_plain_loops_on_every_path(self) -> None:
        for target in ("", *GPU_TARGETS):
            with self.subTest(target):
                self.assertEqual(self.octile("cpu", target)[0].count("worst error"), 4)

    def test_they_lower_to_the_instructions_that_the_page_names(self) -> None:
        for target, instructions in {
            "sm_75": [],
            "sm_80": ["cp.async.c", "mma.sync"],
            "sm_89": ["cp.async.c", "mma.sync"],
            "sm_90a": ["cp.async.bulk.tensor", "mbarrier", "wgmma.mma_async"],
        }.items():
            with self.subTest(target):
                ptx, _ = self.octile("ptx", target)
                self.assertEqual(ptx.count(f".target {target}"), 4)
                for instruction in instructions:
                    self.assertIn(instruction, ptx[ptx.index(".entry pipelined_gemm") :])
