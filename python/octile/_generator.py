"""Batched generation, through python/native/generator.cpp. It needs no PyTorch."""

import ctypes
import functools
import itertools
import json
import os
import re
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import c_char_p, c_void_p
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from octile._data import InputError

_library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "liboctile_python.so"))
_create = ctypes.CFUNCTYPE(c_void_p)(("octile_generator_create", _library))
_destroy = ctypes.CFUNCTYPE(None, c_void_p)(("octile_generator_destroy", _library))
_call = ctypes.CFUNCTYPE(c_char_p, c_void_p, c_char_p, c_char_p)(
    ("octile_generator_call", _library)
)

Prompt = str | Iterable[int] | Sequence[Mapping[str, Any]] | Mapping[str, Any]


def _folder_of(model: str | os.PathLike[str]) -> str:
    """A hub name is downloaded, unless its first part is a folder here."""
    name = isinstance(model, str) and re.fullmatch(r"([\w-][\w.-]*)/[\w-][\w.-]*(@.+)?", model)
    if not name or Path(name[1]).exists():
        return os.fspath(model)
    from octile._data.hub import download

    try:
        return download(name[0], weights=True)
    except InputError as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Completion:
    """`token_ids` has any end token, and `text` does not. `finish_reason` is "stop" or "length"."""

    text: str
    token_ids: list[int]
    finish_reason: str
    prompt_tokens: int
    id: Any = None


def _record(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, Mapping):
        return dict(prompt)
    if isinstance(prompt, bytes):
        raise ValueError("a prompt cannot be bytes; decode it, or give a list of token ids")
    if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
        return {"messages": list(prompt)}
    return {"prompt" if isinstance(prompt, str) else "token_ids": prompt}


def _as_json(name: str, value: Any) -> Any:
    """What JSON cannot spell becomes a value that the library refuses, if it reads that field."""

    def spell(other: Any) -> Any:
        if isinstance(other, bytes):
            return {}
        if hasattr(other, "tolist"):
            return other.tolist()
        return list(other) if isinstance(other, Iterable) else {}

    try:
        text = json.dumps(value, default=spell, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"'{name}': {error}") from None
    return json.loads(text, parse_constant=str)


class Generator:
    """A model that continues many prompts at once, as `octile generate --prompts` does.

    `model` is a folder or a hub name, as for the command. The other arguments are its flags.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        precision: str | None = None,
        device: str = "auto",
        batch: int = 256,
        step_tokens: int | None = None,
        kv_cache_tokens: int | None = None,
        fp8_kv_cache: bool = False,
    ) -> None:
        limits = {"batch": batch, "step_tokens": step_tokens, "kv_cache_tokens": kv_cache_tokens}
        for name, limit in limits.items():
            if limit is not None and not (isinstance(limit, Integral) and int(limit) >= 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {limit!r}")
        self._handle = _create()
        # At exit, another thread may still be generating.
        weakref.finalize(self, _destroy, self._handle).atexit = False
        self._lock, self._is_generating = threading.RLock(), False
        self._seeds = itertools.count()
        notices = self._call(
            "open",
            model=_as_json("model", _folder_of(model)),
            precision=str(precision or ""),
            device=str(device),
            fp8_kv_cache=bool(fp8_kv_cache),
            **{name: int(limit or 0) for name, limit in limits.items()},
        )
        for notice in notices:
            warnings.warn(notice, stacklevel=2)

    def generate(
        self,
        prompts: Iterable[Prompt],
        *,
        max_tokens: int = 200,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        on_completion: Callable[[int, Completion], object] | None = None,
    ) -> list[Completion]:
        """A completion for each prompt, in their order.

        A prompt is text, token ids, or a dict with the fields of a line of `--prompts`. A bad one
        raises ValueError before any work. `on_completion` is given each index and completion as
        they end. Calls that give no `seed` take 0, 1, 2 and so on, so that their samples differ.
        """
        if isinstance(prompts, str | Mapping):
            raise TypeError("generate() takes a list of prompts; put a single one in a list")
        given = [_record(prompt) for prompt in prompts]
        ids = [record.pop("id", None) for record in given]
        records = [_as_json(f"prompts[{index}]", record) for index, record in enumerate(given)]
        defaults = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "seed": next(self._seeds) if seed is None else seed,
        }
        done: dict[int, Completion] = {}
        with self._lock:
            if self._is_generating:
                raise RuntimeError("on_completion cannot call generate(); call it again afterwards")
            chats = [
                self._chat_prompt(index, record["messages"])
                for index, record in enumerate(records)
                if record.get("messages") is not None
            ]
            self._is_generating = True
            try:
                for notice in self._call(
                    "start", records=records, chats=chats, defaults=_as_json("generate", defaults)
                ):
                    warnings.warn(notice, stacklevel=2)
                # A step at a time, so that Ctrl-C is heard.
                while len(done) < len(records):
                    for index, fields in self._call("step"):
                        done[index] = Completion(**fields, id=ids[index])
                        if on_completion:
                            on_completion(index, done[index])
            finally:
                self._is_generating = False
                self._call("finish")
        return [done[index] for index in range(len(records))]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from octile._data.template import open_tokenizer, require_template

        with tempfile.TemporaryDirectory() as folder:
            self._call("save_tokenizer", folder=folder)
            tokenizer = open_tokenizer(folder)
        require_template(tokenizer)
        return tokenizer

    def _chat_prompt(self, index: int, messages: Any) -> list[int]:
        from octile._data.template import prompt_ids

        try:
            return prompt_ids(self._tokenizer, messages)
        except (InputError, LookupError) as error:
            raise ValueError(f"'prompts[{index}]': {error}") from error

    def _call(self, function: str, **arguments: Any) -> Any:
        text = json.dumps(arguments)
        reply = json.loads(_call(self._handle, function.encode(), text.encode()))
        if "bad_input" in reply:
            raise ValueError(reply["bad_input"])
        if "failure" in reply:
            raise RuntimeError(reply["failure"])
        return reply["result"]
