"""Has a release's `octile` command store tiny models, and records its flags and its answers."""

import argparse
import json
import random
import shutil
import struct
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pins import pin
from workspace import CommandError, Workspace

HUGGING_FACE = Path(__file__).resolve().parents[1] / "cli" / "fixtures"

# Of a loss. The narrow types leave room for another order of sums, or for one rounding fewer.
TOLERANCES = {"fp32": 2e-5, "bf16": 5e-3, "fp8": 2e-2}

# The fields whose values are pinned, as well as their types.
RESULTS = {
    *("step", "steps", "skipped_steps", "lr", "parameters", "precision", "preset", "tokens"),
    *("loss", "first_loss", "final_loss", "last_loss", "validation_loss"),
    *("perplexity", "original_perplexity", "token_ids", "text", "end_tokens", "config"),
    *("data_position", "data_tokens", "data_is_text", "data_are_examples", "has_tokenizer"),
}

SYMBOLS, STEPS = 16, 60
SMALL = {"width": 16, "heads": 2, "layers": 1, "hidden": 32, "seq": 16, "batch": 8, "lr": 0.01}
IDS = {**SMALL, "vocabulary": SYMBOLS, "data": ["ids.u16"]}
LLAMA = {**IDS, "family": "llama", "kv_heads": 1, "hidden": 24}
LLAMA3 = {"rope_theta": 100, "rope_original_context": 12, "rope_factor": 8}

CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2-fp32": {**IDS, "precision": "fp32", "layers": 2, "warmup": 5, "min_lr": 0.005},
    "gpt2-bf16": {**IDS, "precision": "bf16", "tied_head": True, "accumulate": 2},
    "gpt2-delayed": IDS,
    "gpt2-current": {**IDS, "recipe": "current", "keep_bf16": ["*.fc2"], "recompute": True},
    "gpt2-block": {**IDS, "recipe": "block", "kv_heads": 1},
    "gpt2-lean": {**IDS, "memory": "lean", "fp8_head": True},
    "gpt2-sparse": {**IDS, "sparse": ["blocks"]},
    "gpt2-bytes": {**SMALL, "data": ["text.txt"], "tied_head": True, "memory": "lean"},
    "experts": {**IDS, "experts": 3, "top_k": 2, "hidden": 16},
    "llama-delayed": LLAMA,
    "llama-lean": {**LLAMA, "precision": "bf16", "memory": "lean", "tied_head": True},
    "llama3": {**LLAMA, **LLAMA3, "precision": "fp32", "layers": 2, "head_size": 16},
}
FINE_TUNES = {
    "tuned-gpt2": "--init hf-gpt2 --data pairs.jsonl --precision bf16 --memory lean",
    "tuned-llama": "--init hf-llama --data text.txt --seq 16",
}
CONVERSIONS = {
    "converted-fp8": "--model gpt2-fp32 --precision fp8 --keep-bf16 blocks.1.mlp",
    "converted-delayed": "--model gpt2-delayed --precision fp8",
    "converted-static": "--model llama3 --precision fp8 --data ids.u16 --static-scales"
    " --max-tokens 256 --seq 16",
    "converted-sparse": "--model gpt2-sparse --sparsity 2:4 --precision fp8",
    "converted-sparse-bf16": "--model llama3 --sparsity 2:4 --layers *.mlp --precision bf16",
    "converted-experts": "--model experts --precision fp8",
    "converted-tuned": "--model tuned-llama --precision fp8",
}
READ_TEXT = {"gpt2-bytes", "tuned-gpt2", "tuned-llama", "converted-tuned"}

# Every key of a config file that the runs above leave at its default.
OTHER_KEYS = {
    **LLAMA,
    **LLAMA3,
    **{"preset": "tutorial", "context": 24, "norm_epsilon": 0.001, "val_data": ["ids.u16"]},
    **{"rope_low_frequency_factor": 0.5, "rope_high_frequency_factor": 2, "seed": 5},
    **{"weight-decay": 0.5, "clip": 0.25, "beta1": 0.5, "beta2": 0.75, "balance_weight": 0.5},
    **{"fp8_format": "e4m3", "fp8_history": 3, "fp8_amax": "most_recent", "fp8_margin": 1},
    **{"fp8_power_of_two_scales": False, "save_every": 2, "eval_every": 2, "keep": 1, "steps": 4},
}
OTHER_FLAGS = (
    "--preset tiny --family gpt2 --experts 2 --top-k 1 --data ids.u16 --val-data ids.u16"
    " --batch 4 --seq 8 --accumulate 2 --seed 3 --lr 0.02 --min-lr 0.001 --warmup 2"
    " --weight-decay 0.3 --clip 0.5 --recipe delayed --memory default --recompute --save-every 2"
    " --keep 1 --eval-every 2 --deterministic --device cpu"
)


class Recorder:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.calls: list[dict[str, Any]] = []

    def call(
        self,
        arguments: str,
        files: Collection[str] = (),
        results: Collection[str] = RESULTS,
        precision: str | None = None,
        **environment: str,
    ) -> None:
        lines = self.workspace.lines(arguments.split(), environment)
        tolerance = TOLERANCES[precision or lines[-1].get("precision", "fp32")]
        call = {"arguments": arguments, "tolerance": tolerance, "lines": pins(lines, results)}
        if files:
            call["files"] = {name: pins(self.workspace.read(name), results) for name in files}
        self.calls.append(call | ({"environment": environment} if environment else {}))

    def new_folder(self) -> str:
        return f"out-{len(self.calls)}"

    def train(self, flags: str, steps: int, results: Collection[str] = RESULTS) -> None:
        out = self.new_folder()
        files = [f"{out}/step-{steps:010}/checkpoint.json", f"{out}/metrics.jsonl"]
        self.call(f"train {flags} --steps {steps} --out {out}", files, results)
        metrics = self.calls[-1]["files"][files[1]]
        metrics[:] = [line for line in metrics if line["step"] >= steps - 2]

    def convert(self, flags: str) -> str:
        out = self.new_folder()
        self.call(f"convert {flags} --out {out}", [f"{out}/converted.json"])
        return out


def pins(lines: list[Any], results: Collection[str]) -> list[Any]:
    """Without repeats, and with the summary still last."""
    unique = {json.dumps(one): one for one in (pin(line, results) for line in reversed(lines))}
    return list(reversed(unique.values()))


def write_inputs(folder: Path) -> None:
    draws = random.Random(0)
    ids: list[int] = []
    for _ in range(24):  # runs of a stride, so that a model needs its attention
        first, stride = draws.randrange(SYMBOLS), draws.choice([1, 3])
        ids += [(first + stride * i) % SYMBOLS for i in range(40)]
    (folder / "ids.u16").write_bytes(struct.pack(f"<{len(ids)}H", *ids))
    (folder / "text.txt").write_text("the quick brown fox jumps over a lazy dog. " * 24)
    pairs = [{"prompt": "the quick", "completion": " brown fox"}] * 20
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    for name, config in {**CONFIGS, "other-keys": OTHER_KEYS}.items():
        (folder / f"{name}.json").write_text(json.dumps(config) + "\n")
    for family in ("gpt2", "llama"):
        shutil.copytree(HUGGING_FACE / family, folder / f"hf-{family}")


def store_models(workspace: Workspace) -> None:
    runs = {name: f"--config {name}.json" for name in CONFIGS}
    runs |= {name: f"{flags} --lr 0.01" for name, flags in FINE_TUNES.items()}
    for name, flags in runs.items():
        workspace.lines(f"train {flags} --steps {STEPS} --out {name}".split())
    for name, flags in CONVERSIONS.items():
        workspace.lines(f"convert {flags} --out {name}".split())
    for family in ("gpt2", "llama"):
        workspace.remove(f"hf-{family}")


def store_problems(workspace: Workspace) -> None:
    """Those that models meet, and each op with every switch that it allows to be flipped."""
    record = {"OCTILE_RECORD": "recorded-shapes.json"}
    for name in ("gpt2-delayed", "gpt2-block", "experts", "llama-lean"):
        workspace.lines(f"train --config {name}.json --steps 2".split(), record)
    workspace.lines(["generate", "--model=converted-sparse", "--prompt=1", "--tokens=3"], record)

    problems = []
    for entry in workspace.lines(["compile", "--list"]):
        op = entry["op"]
        fields = {
            k: v if v[0] in "befi" and v != "false" else json.loads(v)
            for k, v in entry["fields"].items()
        }
        for change in [{}, *({k: not v} for k, v in fields.items() if isinstance(v, bool))]:
            words = [f"{k}={json.dumps(v)}" for k, v in change.items()]
            try:
                workspace.run(["compile", op, *words, "--arch", "cpu", "--emit", "ir"])
            except CommandError:
                continue
            problems.append({"op": op, **fields, **change})
    write_lines(workspace.folder / "written-shapes.json", problems)
    write_lines(workspace.folder / "one-shape.json", [{"op": "cast", "rows": 64, "columns": 64}])


def record_model(recorder: Recorder, name: str) -> None:
    """FP32 shows that every weight was read, since it leaves no room for error."""
    data = "--data text.txt" if name in READ_TEXT else "--data ids.u16"
    evaluate = f"eval --model {name} {data} --max-tokens 200"
    recorder.call(evaluate)
    recorder.call(f"{evaluate} --precision fp32")

    # Where two scores are so close that the precision decides, only FP32's choice is pinned.
    generate = f"generate --model {name} --prompt {'the' if name in READ_TEXT else 2} --tokens 12"
    variants = [generate, f"{generate} --precision bf16", f"{generate} --precision fp32"]
    answers = [recorder.workspace.lines(v.split())[-1]["token_ids"] for v in variants]
    is_clear = answers.count(answers[0]) == len(answers)
    recorder.call(generate if is_clear else variants[-1])

    recorder.call(
        f"train --init {name} {data} --seq 16 --steps 2 --precision fp32 --memory default"
    )
    converted = recorder.convert(f"--model {name} --precision bf16")
    recorder.call(f"eval --model {converted} {data} --max-tokens 200")


def record_run(recorder: Recorder, name: str) -> None:
    recorder.train(f"--resume {name}", STEPS + 3, RESULTS | {"scale"})
    config = recorder.workspace.read(f"{name}/step-{STEPS:010}/checkpoint.json")[0]["config"]
    if config["memory"] == "default" and config["precision"] != "fp32":  # shows the moments
        out = recorder.new_folder()
        recorder.call(f"train --resume {name} --steps {STEPS + 3} --precision fp32 --out {out}")


def record_new_runs(recorder: Recorder) -> None:
    """A seed gives the same weights and the same order of data, and settings keep their effect."""
    for name in ("gpt2-fp32", "gpt2-bf16", "experts", "llama-delayed", "llama3"):
        recorder.call(f"train --config {name}.json --seed 7 --steps 3 --precision fp32")
    recorder.train("--config other-keys.json", 4)
    recorder.train("--config other-keys.json --precision fp32", 4)
    recorder.train(f"--config gpt2-delayed.json {OTHER_FLAGS} --precision fp32", 4)
    recorder.train("--config gpt2-delayed.json", 3)
    recorder.call("train --config gpt2-delayed.json --steps 2 --compare")
    recorder.call(
        "train --config gpt2-delayed.json --steps 1 --keep-bf16 *.qkv --fp8-head --recipe current"
    )
    recorder.call("train --config gpt2-bytes.json --steps 1 --tokenizer tuned-llama --family llama")
    recorder.call("train --steps 2 --batch 2 --precision fp32")
    for flags in CONVERSIONS["converted-static"], CONVERSIONS["converted-sparse"]:
        recorder.convert(flags)
    recorder.call("eval --model llama3 --data ids.u16 --seq 8 --precision fp8 --fp8-attention")
    sampling = "--temperature 3 --top-k 6 --top-p 0.9 --seed 4"
    recorder.call(f"generate --model llama3 --prompt 2 --tokens 20 {sampling}")


def record_tools(recorder: Recorder) -> None:
    recorder.call("compile --list", results={"op", "fields"})
    gemm = "compile gemm bias=true gelu=true residual=true --shape 128x128x128 --dtype e4m3"
    for emit in ("ir", "llvm", "ptx"):
        recorder.call(
            f"compile cast --shape 64x64 --arch sm_89 --emit {emit}", results={"emit", "arch"}
        )
    for arch in ("cpu", "sm_89", "sm_90", "sm_90a"):
        recorder.call(f"{gemm} --arch {arch} --emit ir", results={"arch"})
    for arch in ("sm_75", "sm_80", "sm_86"):
        recorder.call(f"compile gemm --dtype f16 --arch {arch} --emit ir", results={"arch"})
    for arguments in (
        "warmup --shapes recorded-shapes.json --device cpu",
        "warmup --shapes written-shapes.json --device cpu",
        "warmup --model gpt2-delayed",
        "warmup --shapes one-shape.json --arch sm_89",
        "cache list",
        "cache verify",
        "cache clear",
        "info --device auto",
        "bench gemm --shape 32x32x32",
        "bench sparse --shape 32x32x64",
        "bench attention --shape 1x1x16x16",
        "bench norm --shape 16x16",
        "bench cast --shape 16x16",
        "bench moe --shape 2x128x32x32",
        "bench --shapes one-shape.json --candidates --only cast",
        "bench overhead",
        "bench step --config gpt2-delayed.json",
        "bench decode --shape 128x32x1 --only calibrated",
    ):
        recorder.call(arguments, results=())
    recorder.call("info", results={"cache_frozen"}, OCTILE_CACHE_FROZEN="1")
    for winners in ("all", "cached", "none"):
        recorder.call("compile amax --emit ir", results=(), OCTILE_WINNERS=winners)
    recorder.call(
        "eval --model llama3 --data ids.u16 --max-tokens 16",
        ["met.json"],
        results=(),
        OCTILE_RECORD="met.json",
    )
    recorder.calls[-1]["files"]["met.json"] = [{"op": "<string>", "arguments": "<anything>"}]


def write_lines(path: Path, values: list[Any]) -> None:
    """A JSON list, with a line for each element."""
    lines = (json.dumps(value, separators=(",", ":")) for value in values)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("octile", help="the release's executable")
    parser.add_argument("release", type=Path, help="the folder to write")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(arguments.octile, Path(folder))
        write_inputs(workspace.folder)
        store_models(workspace)
        store_problems(workspace)
        workspace.store(arguments.release / "stored")

        commands = ["", *(name for name in workspace.flags("") if not name.startswith("-"))]
        flags = ",\n".join(f'"{c}": {json.dumps(workspace.flags(c))}' for c in commands)
        (arguments.release / "flags.json").write_text(f"{{\n{flags}\n}}\n")

        recorder = Recorder(workspace)
        for name in [*CONFIGS, *FINE_TUNES, *CONVERSIONS]:
            record_model(recorder, name)
        for name in [*CONFIGS, *FINE_TUNES]:
            record_run(recorder, name)
        record_new_runs(recorder)
        record_tools(recorder)
        write_lines(arguments.release / "commands.json", recorder.calls)


if __name__ == "__main__":
    main()
