"""The forms that a record may have, each reduced to a chat, a pair or a document."""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from octile._data import BadRecord

Message = dict[str, Any]
Record = dict[str, Any]


@dataclass
class Chat:
    messages: list[Message]
    scored: list[int]  # which of the messages count in the loss
    tools: Any = None


@dataclass
class Instruction(Chat):
    """Unlike a chat, it has a usual spelling for a model with no template."""


@dataclass
class Pair:
    prompt: str
    completion: str


@dataclass
class Document:
    text: str


Example = Chat | Pair | Document

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **{"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"},
    **{"model": "assistant", "observation": "tool", "function_call": "assistant"},
    **{"function": "tool", "ipython": "tool"},
}


def _is_given(value: Any) -> bool:
    """pandas writes NaN for an empty cell."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _string(value: Any, key: str) -> str:
    if isinstance(value, dict) and "0" in value:
        raise BadRecord(f'has a whole column for "{key}"; have pandas save with orient="records"')
    # A spreadsheet's export turns an answer such as 42 into a number.
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadRecord(f'has no string "{key}"')
    return str(value)


def _take(record: Record, *keys: str, default: str | None = None) -> str:
    """Removes the first of the keys that is there."""
    key = next((key for key in keys if key in record), keys[0])
    return _string(record.pop(key, default), key)


def _nested(value: Any, key: str) -> Any:
    """A table's cell holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except ValueError as error:
        problem = f'has text for "{key}", and not a list as JSON'
        if value.startswith("[{'"):
            problem += "; it is Python's own form, so save it with json.dumps, or as Parquet"
        raise BadRecord(problem) from error


def _content(value: Any) -> str:
    if not isinstance(value, list):
        return _string(value, "content")
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
        raise BadRecord("has a message with a part that is not text")
    return "".join(_string(part.get("text"), "text") for part in value)


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise BadRecord("has a message that is not an object")
    message = {key: value for key, value in turn.items() if _is_given(value)}
    role = _take(message, "role", "from").strip().lower()
    if role not in ROLES:
        raise BadRecord(f'has a message of the unknown role "{role}"')
    if message.get("weight", 1) not in (0, 1):
        raise BadRecord('has a message whose "weight" is not the number 0 or 1')
    absent = "" if message.get("tool_calls") else None
    content = _content(message.pop("content", message.pop("value", absent)))
    return {"role": ROLES[role], "content": content, **message}


def _messages(record: Record, key: str) -> list[Message]:
    turns = _nested(record.pop(key), key)
    if not isinstance(turns, list):
        raise BadRecord(f'has no list of messages in "{key}"')
    return [_message(turn) for turn in turns]


def unanswered_chat(turns: Any) -> list[Message]:
    """A prompt for generation, whose messages are read as they are for training."""
    messages = _messages({"messages": turns}, "messages")
    if messages and messages[-1]["role"] == "assistant":
        raise BadRecord(
            "ends with the assistant's answer; leave it out, so that the model gives one"
        )
    return messages


def _chat(
    record: Record, context: list[Message], turns: list[Message], kind: type[Chat] = Chat
) -> Chat:
    """Only the assistant's messages among `turns` are scored."""
    system = _take(record, "system", "system_prompt", default="")
    if system and not any(message["role"] == "system" for message in context + turns):
        context = [{"role": "system", "content": system}, *context]
    scored = [
        index
        for index, message in enumerate(turns, len(context))
        if message["role"] == "assistant" and message.get("weight") != 0
    ]
    if not scored:
        raise BadRecord("has no turn of the assistant to learn from")
    return kind(context + turns, scored, _nested(record.pop("tools", None), "tools") or None)


def _conversation(record: Record, key: str) -> Example:
    return _chat(record, [], _messages(record, key))


def _pair(record: Record, prompt: str, completion: str) -> Example:
    if isinstance(record[prompt], list) or isinstance(record[completion], list):
        answer = record[completion]
        if isinstance(answer, str) and not answer.startswith("[{"):
            record[completion] = [{"role": "assistant", "content": answer}]
        return _chat(record, _messages(record, prompt), _messages(record, completion))
    return Pair(_take(record, prompt), _take(record, completion))


def _exchange(question: Any, answer: Any) -> list[Message]:
    return [
        _message({"role": "user", "content": question}),
        _message({"role": "assistant", "content": answer}),
    ]


def _instruction(record: Record, question: str, answer: str) -> Example:
    history = _nested(record.pop("history", None), "history") or []
    if not isinstance(history, list) or any(
        not isinstance(pair, list) or len(pair) != 2 for pair in history
    ):
        raise BadRecord('has a "history" that is not a list of questions and answers')
    parts = _take(record, question), _take(record, "input", "context", default="")
    turns = [message for pair in history for message in _exchange(*pair)]
    turns += _exchange("\n\n".join(filter(None, parts)), _take(record, answer))
    return _chat(record, [], turns, Instruction)


def _document(record: Record, key: str) -> Example:
    return Document(_take(record, key))


# The first whose keys a record has is its form.
FORMS: dict[tuple[str, ...], Callable[..., Example]] = {
    ("messages",): _conversation,
    ("conversations",): _conversation,
    ("prompt", "completion"): _pair,
    ("instruction", "output"): _instruction,
    ("instruction", "response"): _instruction,
    ("question", "answer"): _instruction,
    ("text",): _document,
    ("question", "response"): _instruction,
    ("prompt", "response"): _instruction,
    ("input", "output"): _instruction,
}


def has_empty_answer(example: Example) -> bool:
    if isinstance(example, Chat):
        answers = (example.messages[index] for index in example.scored)
        return any(not one["content"].strip() and not one.get("tool_calls") for one in answers)
    return isinstance(example, Pair) and not example.completion.strip()


def normal_key(key: str) -> str:
    return key.strip().lower()


def form_of(keys: Collection[str]) -> tuple[str, ...] | None:
    return next((form for form in FORMS if all(key in keys for key in form)), None)


def describe_unknown(keys: Collection[str]) -> str:
    found = ", ".join(f'"{key}"' for key in keys) or "no keys"
    known = "; ".join(" and ".join(f'"{key}"' for key in form) for form in FORMS)
    return f"has {found}, but needs one of: {known}"


def parse(value: Any) -> tuple[Example, set[str]]:
    """Also returns the keys that were not used."""
    if isinstance(value, BadRecord):
        raise value
    if not isinstance(value, dict):
        raise BadRecord("is not an object")
    record = {normal_key(key): inner for key, inner in value.items() if _is_given(inner)}
    form = form_of(record)
    if form is None:
        raise BadRecord(describe_unknown(record))
    return FORMS[form](record, *form), set(record) - {""}
