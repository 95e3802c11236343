"""Models by their names on the Hugging Face Hub."""

import sys

import huggingface_hub.utils

from octile._data import InputError

SETTINGS = ["config.json", "generation_config.json"]
TOKENIZER = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "*.jinja"]
WEIGHTS = ["model*.safetensors", "model.safetensors.index.json"]
ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]


def download(name: str, weights: bool) -> str:
    """Returns the folder. Only the files that Octile reads are fetched, so no code or pickle."""
    repository, _, revision = name.partition("@")
    if not sys.stderr.isatty():
        huggingface_hub.utils.disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=SETTINGS + TOKENIZER + (WEIGHTS + ADAPTER if weights else []),
            ignore_patterns="*/*",
        )
    except (OSError, ValueError) as error:
        raise InputError(f"'{name}' is no folder, and cannot be downloaded: {error}") from error
    return str(folder)
