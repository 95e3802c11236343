"""Examples as tokens. One that is read but not scored is given as ~id."""

import bisect
import functools
from dataclasses import dataclass, replace
from typing import Any

from octile._data import BadRecord
from octile._data.forms import Chat, Document, Example, Instruction, Pair
from octile._data.template import Span, Template

HEADINGS = {"system": "", "user": "### Instruction:\n", "assistant": "### Response:\n"}


@dataclass
class Text:
    """The parts are tokenised apart."""

    parts: list[str]
    turns: list[Span] | None = None  # of a chat's only part; otherwise the last part is scored
    is_document: bool = False


class Encoder:
    def __init__(self, tokenizer: Any, end_token: int | None, end_tokens: list[int]) -> None:
        self._tokenizer = tokenizer
        self._end = [] if end_token is None else [end_token]
        self._end_tokens = set(end_tokens)
        self._end_spellings = [*filter(None, tokenizer.convert_ids_to_tokens(end_tokens))]
        self.notices: set[str] = set()

        probe = tokenizer("a", return_special_tokens_mask=True)
        ids, added = probe["input_ids"], [*probe["special_tokens_mask"], 0]
        self._prefix: list[int] = ids[: added.index(0)]
        self._suffix: list[int] = ids[len(ids) - sum(added) + len(self._prefix) :]

    @functools.cached_property
    def _template(self) -> Template:
        return Template(self._tokenizer)

    def spell(self, example: Example) -> Text:
        if isinstance(example, Instruction) and not self._tokenizer.chat_template:
            self.notices.add("with no chat template, instructions get Alpaca's headings")
            *before, answer = example.messages
            prompt = "".join(f"{HEADINGS[m['role']]}{m['content']}\n\n" for m in before)
            example = Pair(prompt + HEADINGS["assistant"], answer["content"])
        if isinstance(example, Document):
            text = Text([example.text], is_document=True)
        elif isinstance(example, Pair):
            text = Text([example.prompt, example.completion])
        else:
            chat = self._without_own_ends(example)
            spelt, turns = self._template.spell(chat)
            if self._template.drops_tools(chat, spelt):
                self.notices.add('the chat template leaves out the data\'s "tools"')
            text = Text([spelt], turns)
        try:
            "".join(text.parts).encode()
        except UnicodeEncodeError as error:
            # Bytes that could not be decoded have become the surrogates from U+DC80 to U+DCFF.
            if not 0xDC80 <= (code := ord(error.object[error.start])) <= 0xDCFF:
                raise BadRecord(f"has \\u{code:04x}, which is half of a character") from error
            raise BadRecord(
                "is not valid Unicode; save the file as UTF-8, or give its --encoding, such as "
                "cp1252, to 'octile prepare'"
            ) from error
        return text

    def _without_own_ends(self, chat: Chat) -> Chat:
        """The template adds them."""
        messages = [dict(message) for message in chat.messages]
        first = messages[0]
        first["content"] = first["content"].removeprefix(self._tokenizer.bos_token or "")
        for message in (messages[index] for index in chat.scored):
            for spelling in self._end_spellings:
                message["content"] = message["content"].removesuffix(spelling)
        return replace(chat, messages=messages)

    def encode(self, texts: list[Text]) -> list[list[int]]:
        parts = [part for text in texts for part in text.parts]
        found = iter(self._tokenizer(parts, add_special_tokens=False).encodings)
        return [self._join(text, [next(found) for _ in text.parts]) for text in texts]

    def _join(self, text: Text, parts: list[Any]) -> list[int]:
        if text.turns is not None:
            return self._chat(parts[0], text.turns)
        if text.is_document:
            return self._ended(self._wrapped(parts[0].ids))
        return [~token for token in self._wrapped(parts[0].ids)] + self._ended(parts[1].ids)

    def _chat(self, encoding: Any, turns: list[Span]) -> list[int]:
        ids, offsets = encoding.ids, encoding.offsets
        tokens = [~token for token in ids]
        first = last = 0
        for start, end in turns:
            first = bisect.bisect_right(offsets, start, key=lambda span: span[1])
            last = bisect.bisect_left(offsets, end, key=lambda span: span[0])
            tokens[first:last] = ids[first:last]
        # Generation stops only at an end token, so the last turn must teach one.
        if first == last or not self._end or self._end_tokens.intersection(ids[first:]):
            return tokens
        self.notices.add("the chat template ends no answer with an end token, so one is added")
        return tokens[:last] + self._end

    def _wrapped(self, ids: list[int]) -> list[int]:
        """With the tokens that the tokenizer puts around a text, unless the text spells them."""
        prefix = [] if ids[: len(self._prefix)] == self._prefix else self._prefix
        suffix = [] if ids[-len(self._suffix) :] == self._suffix else self._suffix
        return prefix + ids + suffix

    def _ended(self, ids: list[int]) -> list[int]:
        return ids if ids and ids[-1] in self._end_tokens else ids + self._end
