"""A chat as the model's own template spells it, and where the assistant's turns are in that."""

import os
import re
from dataclasses import replace
from typing import Any

import jinja2
import transformers

from octile._data import BadRecord, InputError
from octile._data.forms import Chat, Message, unanswered_chat

Span = tuple[int, int]  # of characters

MARKER = "\U0010fffd"  # for private use, and so in no template


def open_tokenizer(folder: str) -> Any:
    return transformers.AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )


def require_template(tokenizer: Any) -> None:
    if not tokenizer.chat_template:
        raise InputError(
            "a chat needs a chat template, and this tokenizer has none; use an instruction-tuned "
            "model, or put a chat_template.jinja beside its tokenizer.json"
        )


def render(tokenizer: Any, messages: list[Message], **options: Any) -> str:
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"the model's chat template is not valid Jinja: {error}") from error
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        raise BadRecord(f"is refused by the chat template: {error}") from error


def prompt_ids(tokenizer: Any, messages: Any) -> list[int]:
    try:
        text = render(tokenizer, unanswered_chat(messages), add_generation_prompt=True)
    except BadRecord as error:
        raise InputError(f"the chat {error}") from error
    return list(tokenizer.encode(text, add_special_tokens=False))


class Template:
    def __init__(self, tokenizer: Any) -> None:
        require_template(tokenizer)
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        special = "|".join(re.escape(token.content) for token in added if token.special)
        self._closing = re.compile(rf"(?:{special or '(?!)'})\s*|\Z")

    def spell(self, chat: Chat) -> tuple[str, list[Span]]:
        """The text, and its parts that are scored."""
        text = self._render(chat, chat.messages)
        for index in chat.scored:
            if chat.messages[index].get("tool_calls") and self._drops_calls(chat, text, index):
                raise BadRecord('has "tool_calls", which this chat template leaves out')
        turns = [self._turn(chat, text, index) for index in chat.scored]
        marked = self._marked_spans(chat)
        if marked is None:
            return text, turns
        # The template marks every turn of the assistant, even one that is only part of a prompt.
        return text, [
            (a, b) for a, b in marked if any(a < end and start < b for start, end in turns)
        ]

    def drops_tools(self, chat: Chat, text: str) -> bool:
        return bool(chat.tools) and self._spells(replace(chat, tools=None), text)

    def _drops_calls(self, chat: Chat, text: str, index: int) -> bool:
        messages = [dict(message) for message in chat.messages]
        del messages[index]["tool_calls"]
        return self._spells(replace(chat, messages=messages), text)

    def _spells(self, chat: Chat, text: str) -> bool:
        try:
            return self._render(chat, chat.messages) == text
        except BadRecord:  # the template insists on what was taken out
            return False

    def _render(self, chat: Chat, messages: list[Message], prompts: bool = False) -> str:
        return render(self._tokenizer, messages, tools=chat.tools, add_generation_prompt=prompts)

    def _marked_spans(self, chat: Chat) -> list[Span] | None:
        """Those in the template's {% generation %} blocks, if it has any."""
        template = self._tokenizer.get_chat_template(tools=chat.tools)
        if not re.search(r"\{%-?\s*generation\s*-?%\}", template):
            return None
        _, spans = transformers.utils.chat_template_utils.render_jinja_template(
            [chat.messages],
            tools=chat.tools,
            chat_template=template,
            return_assistant_tokens_mask=True,
            **self._tokenizer.special_tokens_map,
        )
        return list(spans[0])

    def _turn(self, chat: Chat, text: str, index: int) -> Span:
        """What the message adds to the prompt for it."""
        before, (message, *after) = chat.messages[:index], chat.messages[index:]
        prompt = self._render(chat, before, prompts=True) if before else None
        start = len(prompt or "")
        # Some templates spell a turn otherwise once there is another after it, as Qwen3's does.
        if prompt is None or not text.startswith(prompt):
            marked = self._render(chat, [*before, message | {"content": MARKER}, *after])
            start = len(os.path.commonprefix([text, marked]))  # noqa: RUF071 (not paths)
        through = self._render(chat, [*before, message]) if after else text
        if text.startswith(through):
            return start, len(through)
        return start, next(self._closing.finditer(text, start)).end()
