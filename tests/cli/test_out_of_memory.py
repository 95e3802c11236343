"""On a fake GPU, whose memory another process has taken although it was reported free."""

import json

from folders import FolderTest

SIZES = r"out of memory on the Fake GPU: [\d.]+ \w+ more is needed, with .* in use and .* free; "
CAST = {"op": "cast", "rows": 4096, "columns": 768, "output": "bf16"}


class OutOfMemory(FolderTest):
    def last_error(self, *arguments: str) -> str:
        return self.octile(*arguments, status=2)[1].splitlines()[-1]

    def shapes(self) -> str:
        return "--shapes=" + self.write("shapes.json", json.dumps([CAST]).encode())

    def test_each_command_says_how_much_and_what_to_lower(self) -> None:
        self.use_fake_gpu(FAKE_DRIVER_FULL="memory")
        model, data = "--model=model", "--data=text.txt"
        for remedy, arguments in [
            ("--batch", ("train", "--preset=tiny", "--out=out")),
            ("--tokens", ("generate", model, "--prompt=a")),
            ("--seq", ("eval", model, data)),
            ("--seq", ("convert", model, data, "--precision=fp8", "--out=out")),
            ("--batch", ("warmup", self.shapes())),
        ]:
            with self.subTest(arguments[0]):
                self.assertRegex(self.last_error(*arguments), f"{SIZES}.* lower {remedy}")
                self.assertFalse((self.folder / "out").exists())

    def test_the_drivers_own_needs_count_and_cost_no_candidate(self) -> None:
        self.use_fake_gpu(FAKE_DRIVER_FULL="modules")
        self.assertRegex(
            self.last_error("warmup", self.shapes()),
            "needs more than the 8.0 GiB that is free; stop",
        )
        del self.environment["FAKE_DRIVER_FULL"]
        self.assertNotIn("left out", self.octile("warmup", self.shapes())[1])

    def test_a_full_card_does_not_send_a_run_to_the_cpu(self) -> None:
        self.use_fake_gpu(FAKE_DRIVER_FULL="context")
        self.assert_rejects("stop any other program that holds memory", "train")
