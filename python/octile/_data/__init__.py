"""What the `octile` command asks of `datasets`, `transformers` and `huggingface_hub`. Internal."""


class InputError(Exception):
    """The command prints the message, and exits with status 2."""


class BadRecord(Exception):
    """The message goes on from the record's place, as in "line 3 of 'a.csv' has no ..."."""


def printable(message: object) -> str:
    """One line of valid Unicode."""
    return " ".join(str(message).split()).encode(errors="backslashreplace").decode()
