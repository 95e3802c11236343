"""Records the importable `octile` package's signatures and state_dicts, or checks it by them."""

import argparse
import enum
import gzip
import importlib
import inspect
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import octile.pytorch as te
from octile.common import recipe

PACKAGES = ("octile.pytorch", "octile.common.recipe")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
RECIPES = ("DelayedScaling", "Float8CurrentScaling", "Float8BlockScaling")

NO_DROPOUT = {"hidden_dropout": 0.0, "attention_dropout": 0.0}
LLAMA = {"activation": "swiglu", "normalization": "RMSNorm", "bias": False, "num_gqa_groups": 1}

# Each module's class and arguments, and the recipes under which it is stored, besides none.
MODULES: list[tuple[str, list[int], dict[str, Any], tuple[str, ...]]] = [
    ("Linear", [16, 16], {}, RECIPES),
    ("Linear", [16, 32], {"parameters_split": ["a", "b"]}, ()),
    ("LayerNorm", [16], {"zero_centered_gamma": True}, ()),
    ("RMSNorm", [16], {}, ()),
    ("LayerNormLinear", [16, 16], {}, RECIPES[:1]),
    ("LayerNormMLP", [16, 16], {}, RECIPES[:1]),
    ("LayerNormMLP", [16, 16], {"activation": "geglu"}, ()),
    ("GroupedLinear", [2, 16, 16], {}, RECIPES),
    ("MultiheadAttention", [16, 2], {"attention_dropout": 0.0, "input_layernorm": True}, ()),
    ("TransformerLayer", [16, 16, 2], NO_DROPOUT, RECIPES),
    ("TransformerLayer", [16, 16, 2], NO_DROPOUT | LLAMA, RECIPES[:1]),
    ("TransformerLayer", [16, 16, 2], {**NO_DROPOUT, "fuse_qkv_params": True}, ()),
    ("TransformerLayer", [16, 16, 2], {**NO_DROPOUT, "layer_type": "decoder"}, ()),
]


def parameters_of(function: Any) -> list[list[Any]]:
    """Each one's name, kind and default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def surface() -> Iterator[tuple[str, list[list[Any]]]]:
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            value, path = getattr(module, name), f"{package}.{name}"
            if inspect.ismodule(value):
                yield path, []
                continue
            if isinstance(value, enum.EnumMeta):
                yield from ((f"{path}.{member}", []) for member in value.__members__)
                continue
            yield path, parameters_of(value)
            for member, inner in inspect.getmembers(value) if inspect.isclass(value) else ():
                function = inner.fget if isinstance(inner, property) else inner
                is_ours = str(getattr(function, "__module__", "")).startswith("octile")
                if is_ours and not member.startswith("_"):
                    yield f"{path}.{member}", parameters_of(inner) if callable(inner) else []


def signature_differences(old: list[list[Any]], new: list[list[Any]]) -> Iterator[str]:
    """What would break a call, or change its meaning."""
    places = {name: place for place, (name, _, _) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if all(kind != other for _, other, _ in new):
                yield f"*{name} is gone"
        elif name not in places:
            yield f"{name} is gone"
        else:
            _, new_kind, new_default = new[places[name]]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"{name} is {new_kind}, and was {kind}"
            if kind in POSITIONAL and places[name] != place:
                yield f"{name} has moved"
            if default not in (None, new_default):
                yield f"{name} defaults to {new_default}, and did to {default}"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR_") and all(name != p[0] for p in old):
            yield f"{name} is new, and has no default"


def make(case: dict[str, Any]) -> Any:
    return getattr(te, case["class"])(*case["sizes"], **case["options"], device="cpu")


def train_step(module: Any, case: dict[str, Any], x: Any) -> dict[str, Any]:
    x = x.clone().requires_grad_()
    inputs = (x.flatten(0, 1), [3, 5]) if case["class"] == "GroupedLinear" else (x,)
    extra = {"encoder_output": x} if case["options"].get("layer_type") == "decoder" else {}
    chosen = getattr(recipe, case["recipe"])() if case["recipe"] else None
    with te.autocast(enabled=chosen is not None, recipe=chosen):
        y = module(*inputs, **extra)
    y.backward(x.detach().flip(-1).repeat(1, 1, y.numel() // x.numel()).view_as(y))
    results = {"output": y.detach(), "input gradient": x.grad}
    for name, part in module.named_modules():
        for key, state in getattr(part, "fp8_meta", {}).items():
            if key.startswith("scaling_"):
                results[f"{name} {key}"] = state.scale.log2()
    return results


def record_module(case: dict[str, Any]) -> dict[str, Any]:
    torch.manual_seed(0)
    module, x = make(case), torch.randn(4, 2, 16)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    train_step(module, case, 16 * x)  # so that a lost history gives other scales
    state = {key: value.clone() for key, value in module.state_dict().items()}
    return case | {"state": state, "input": x, "results": train_step(module, case, x)}


def module_differences(case: dict[str, Any]) -> Iterator[str]:
    module = make(case)
    module.load_state_dict(case["state"])
    state = module.state_dict()
    for key, value in case["state"].items():
        if key not in state or not torch.equal(state[key], value):
            yield f"{key} does not come back as it was loaded"
    results = train_step(module, case, case["input"])
    for name, expected in case["results"].items():
        if name not in results:
            yield f"{name} is gone"
        elif "scaling_" in name:
            if not (results[name] - expected).abs().max() < 0.25:
                yield f"{name} has scales of {results[name].exp2()}, and had {expected.exp2()}"
        else:
            error = (results[name] - expected).norm() / expected.norm()
            if not error < (0.1 if case["recipe"] else 1e-5):
                yield f"the {name} is off by {error:.2g}"


def record(release: Path) -> None:
    lines = ",\n".join(f'"{name}": {json.dumps(parameters)}' for name, parameters in surface())
    (release / "signatures.json").write_text(f"{{\n{lines}\n}}\n")
    cases = [
        record_module({"class": name, "sizes": sizes, "options": options, "recipe": chosen})
        for name, sizes, options, recipes in MODULES
        for chosen in (None, *recipes)
    ]
    torch.save(cases, saved := io.BytesIO())
    (release / "state_dicts.pt.gz").write_bytes(gzip.compress(saved.getvalue(), mtime=0))


def check(release: Path) -> Iterator[str]:
    current = dict(surface())
    for name, old in json.loads((release / "signatures.json").read_text()).items():
        found = signature_differences(old, current[name]) if name in current else ["is gone"]
        yield from (f"{name}: {difference}" for difference in found)
    saved = io.BytesIO(gzip.decompress((release / "state_dicts.pt.gz").read_bytes()))
    for case in torch.load(saved, weights_only=True):
        label = f"{case['class']} with {case['options']} under {case['recipe']}"
        yield from (f"{label}: {difference}" for difference in module_differences(case))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("release", type=Path, help="a release's folder")
    arguments = parser.parse_args()
    if arguments.action == "record":
        record(arguments.release)
    else:
        sys.exit("\n".join(check(arguments.release)) or 0)


if __name__ == "__main__":
    main()
