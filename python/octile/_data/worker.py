"""Answers the lines of JSON that cli/python_worker.cpp sends."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from octile._data import InputError, printable


class Worker:
    """Each function imports its own libraries, which are slow to load."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send
        self._tokenizer: Any = None

    def prepare(self, **arguments: Any) -> dict[str, Any]:
        from octile._data.prepare import prepare

        def progress(done: int, total: int) -> None:
            self._send(label="preparing, in kB", done=done // 1000, total=total // 1000)

        return prepare(**arguments, progress=progress)

    def download(self, name: str, weights: bool) -> str:
        from octile._data.hub import download

        return download(name, weights)

    def open_chat(self, tokenizer: str) -> None:
        from octile._data.template import open_tokenizer, require_template

        self._tokenizer = open_tokenizer(tokenizer)
        require_template(self._tokenizer)

    def chat_prompt(self, messages: list[dict[str, str]]) -> list[int]:
        from octile._data.template import prompt_ids

        return prompt_ids(self._tokenizer, messages)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    for number in signal.SIGINT, signal.SIGPIPE:
        signal.signal(number, signal.SIG_DFL)
    # Nothing here needs PyTorch, which `transformers` would spend seconds importing.
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["USE_TORCH"] = "0"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # or reading a local file goes online

    def send(**reply: Any) -> None:
        print(json.dumps(reply), file=replies, flush=True)

    worker = Worker(send)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            send(result=getattr(worker, request["function"])(**request["arguments"]))
        except ImportError as error:
            send(missing=error.name or printable(error))
        except InputError as error:
            send(error=printable(error))
        except Exception as error:
            send(failure=printable(f"{type(error).__name__}: {error}"))
