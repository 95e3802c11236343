"""Small tokenizers in the style of each family's published files."""

import functools
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

Json = dict[str, Any]

MARK = "\u2581"
CORPUS = (
    "The ferry left at 7, and the gulls followed it past the old mill. It's 2048 o'clock.\n\n"
    "    Nobody waved at the caf\u00e9, and THE FERRY'S horn was heard in \u6771\u4eac.  1234567\n"
)
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@functools.cache
def learn(text: str, alphabet: tuple[str, ...]) -> Json:
    """With no pre-tokenizer, so that merges cross words and a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=len({*alphabet, *text}) + 110,
        initial_alphabet=list(alphabet),
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    return model


def bpe(first: list[str], learnt: Json, **options: Any) -> Tokenizer:
    vocabulary = {token: i for i, token in enumerate([*first, *learnt["vocab"]])}
    return Tokenizer(models.BPE(vocabulary, [tuple(m) for m in learnt["merges"]], **options))


def with_template(tokenizer: Tokenizer, template: str | None) -> Tokenizer:
    if template is not None:
        special = [(t, tokenizer.token_to_id(t)) for t in template.split() if t != "$A"]
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    return tokenizer


def byte_level(
    special: list[Any],
    split: Any = None,
    normalizer: Any = None,
    template: str | None = None,
    prefix_space: bool = False,
    **options: Any,
) -> Tokenizer:
    spelt = pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(CORPUS)[0][0]
    tokenizer = bpe([], learn(spelt, tuple(sorted(pre_tokenizers.ByteLevel.alphabet()))), **options)
    splits_words = not isinstance(split, pre_tokenizers.Split)
    last = pre_tokenizers.ByteLevel(prefix_space, use_regex=splits_words)
    tokenizer.pre_tokenizer = last if split is None else pre_tokenizers.Sequence([split, last])
    tokenizer.normalizer = normalizer
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(
        [AddedToken(t, special=True) if isinstance(t, str) else t for t in special]
    )
    return with_template(tokenizer, template)


def sentencepiece(
    special: list[str],
    normalizer: Any = None,
    pre_tokenizer: Any = None,
    decoder: Any = None,
    template: str | None = None,
    added: tuple[AddedToken, ...] = (),
    **options: Any,
) -> Tokenizer:
    first = [*special, *(f"<0x{byte:02X}>" for byte in range(256))]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    tokenizer = bpe(first, learn(CORPUS.replace(" ", MARK).replace("\n", ""), ()), **options)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    stages = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [] if "<bos>" in special else [decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(stages + strip) if decoder is None else decoder
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(list(added))
    return with_template(tokenizer, template)


def words(pattern: str, behavior: str = "isolated", invert: bool = False) -> Any:
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


def llama_2(**options: Any) -> Tokenizer:
    older = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    options = {"normalizer": older, "template": "<s> $A"} | options
    return sentencepiece(["<unk>", "<s>", "</s>"], **options)


def metaspace(scheme: str, split: bool = False, **options: Any) -> Tokenizer:
    stage = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    return llama_2(**{"normalizer": None, "pre_tokenizer": stage} | options)


def gemma(**options: Any) -> Tokenizer:
    runs = tuple(AddedToken(run, normalized=False) for run in ("\n", "\n\n", MARK * 2, "<table>"))
    special = ["<pad>", "<eos>", "<bos>", "<unk>"]
    replace_spaces = normalizers.Replace(" ", MARK)
    return sentencepiece(special, replace_spaces, template="<bos> $A", added=runs, **options)


@dataclass(frozen=True)
class Style:
    """The tokenizer's files in a model's folder."""

    model_type: str
    tokenizer: Tokenizer
    settings: Json | None = None
    other_files: dict[str, Json] = field(default_factory=dict)
    has_merges_as_strings: bool = False

    def but(self, **settings: Any) -> "Style":
        return replace(self, settings=(self.settings or {}) | settings)

    def write(self, folder: Path) -> None:
        file = json.loads(self.tokenizer.to_str())
        if self.has_merges_as_strings:
            file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
        files = {"config.json": {"model_type": self.model_type}, "tokenizer.json": file}
        if self.settings is not None:
            files["tokenizer_config.json"] = self.settings
        folder.mkdir()
        for name, contents in (files | self.other_files).items():
            (folder / name).write_text(json.dumps(contents))


def named(tokenizer_class: str, **settings: Any) -> Json:
    return {"tokenizer_class": tokenizer_class, **settings}


def families() -> dict[str, Style]:
    end = "<|endoftext|>"
    plain, gpt2 = named("PreTrainedTokenizerFast"), named("GPT2Tokenizer")
    llama = named("LlamaTokenizer", add_bos_token=True, legacy=False)
    llama_3 = byte_level(
        ["<|begin_of_text|>", end],
        words(LLAMA_3_WORDS),
        template="<|begin_of_text|> $A",
        ignore_merges=True,
    )
    qwen = byte_level(
        [end, "<|im_end|>", AddedToken("<tool_call>", normalized=False)],
        words(LLAMA_3_WORDS.replace("{1,3}", "")),
        normalizers.NFC(),
    )
    stripping = (AddedToken(t, rstrip=True, special=True) for t in ("</s>", "<|user|>"))
    cl100k = byte_level(
        [AddedToken(t, lstrip=True, rstrip=True, special=True) for t in (end, "<|im_end|>")],
        words(LLAMA_3_WORDS, "removed", invert=True),
    )
    nemo = byte_level(["<s>", "</s>"], words(TEKKEN_WORDS), template="<s> $A", ignore_merges=True)
    digits = byte_level([end, "<|im_end|>"], pre_tokenizers.Digits(individual_digits=True))
    spaces = pre_tokenizers.Split(" ", "merged_with_previous")
    return {
        "gpt2": Style("gpt2", byte_level([end]), has_merges_as_strings=True),
        "llama_2": Style("llama", llama_2(), llama, has_merges_as_strings=True),
        "llama_3": Style("llama", llama_3, plain),
        "mistral": Style("mistral", metaspace("first"), llama),
        "mistral_nemo": Style("mistral", nemo, plain),
        "mixtral": Style("mixtral", llama_2(), llama | {"legacy": True}),
        "qwen2": Style("qwen2", qwen, named("Qwen2Tokenizer", eos_token="<|im_end|>")),
        "qwen3_moe": Style("qwen3_moe", qwen),
        "gemma2": Style("gemma2", gemma(), named("GemmaTokenizer")),
        "gemma3": Style("gemma3_text", gemma(pre_tokenizer=spaces), named("GemmaTokenizerFast")),
        "phi3": Style("phi3", llama_2(template=None, added=tuple(stripping)), llama),
        "phi4": Style("phi3", cl100k, gpt2),
        "smollm2": Style("llama", digits, gpt2),
        "smollm3": Style("smollm3", llama_3, plain),
        "olmo2": Style("olmo2", cl100k, gpt2),
        "granite": Style("granite", digits, gpt2),
    }


def stages() -> dict[str, Style]:
    """Files that `transformers` takes as they are."""
    end = ["<|endoftext|>"]
    options = (
        AddedToken("gull", single_word=True, normalized=False),
        AddedToken("<tool_call>", lstrip=True, normalized=True),
        AddedToken("<|user|>", rstrip=True, normalized=True),
        AddedToken("caf\u00e9", normalized=True),
        AddedToken("\n\n", normalized=False),
    )
    tokenizers = {
        "metaspace_always": metaspace("always", split=True, decoder=decoders.Metaspace()),
        "metaspace_never": metaspace("never", template="<s> $A </s>"),
        "unknown_fused": metaspace("first", split=True, byte_fallback=False),
        "unknown_apart": llama_2(byte_fallback=False, fuse_unk=False),
        "normalized_tokens": llama_2(added=options),
        "nfkc": byte_level([*options], normalizer=normalizers.NFKC(), prefix_space=True),
        "nfd": byte_level(end, words(LLAMA_3_WORDS), normalizers.NFD(), prefix_space=True),
    }
    for behavior in "removed", "merged_with_previous", "merged_with_next", "contiguous":
        tokenizers[behavior] = byte_level(end, words(r"[\se]", behavior))
    return {name: Style("llama", tokenizer) for name, tokenizer in tokenizers.items()}


def settings() -> dict[str, Style]:
    """Files that the settings beside them overrule, or seem to."""
    family = families()
    padded = llama_2()
    padded.enable_padding(length=999, pad_token="<pad>")
    padded.enable_truncation(4)
    listed = {
        "901": {"content": "<|user|>", "rstrip": True},
        "900": {"content": "<tool_call>", "special": True},
    }
    older_files: dict[str, Json] = {
        "special_tokens_map.json": {
            "pad_token": {"content": "<pad>", "lstrip": True},
            "additional_special_tokens": ["<table>"],
        },
        "added_tokens.json": {"<tool_call>": 900},
    }
    return {
        "legacy": family["llama_2"].but(legacy=True, add_bos_token=False, add_eos_token=True),
        "no_prefix_space": family["llama_2"].but(add_prefix_space=False),
        "prefix_space": family["qwen2"].but(add_prefix_space=True),
        "padded": Style("llama", padded),
        "listed_too": family["llama_3"].but(added_tokens_decoder=listed),
        "listed_instead": family["gemma2"].but(added_tokens_decoder=listed),
        "named_only": family["llama_3"].but(
            user_token="<|user|>", pad_token="<pad>", extra_special_tokens=["<table>", "mill"]
        ),
        "older_files": replace(family["smollm2"], other_files=older_files),
        "split_special_tokens": family["qwen2"].but(split_special_tokens=True),
        "class_imposed": replace(family["phi4"], model_type="qwen2"),
        "class_trusted": replace(family["phi4"], model_type="qwen3"),
        "gpt_neox": family["llama_3"].but(tokenizer_class="GPTNeoXTokenizerFast"),
    }
