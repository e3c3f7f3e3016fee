"""Spells the commands that messages and pages advise, so that a shell runs them as they stand."""

import os
import shlex
from collections.abc import Sequence

from evallog.basics.wording import visible


def shell_command(name: str, arguments: Sequence[str], *flags: str) -> str:
    """Return an evallog command, quoted for copying. `flags` holds the options and their values.

    An argument that begins with a dash would pass for an option, so it then goes last, after `--`.
    """
    like_flags = any(argument.startswith("-") for argument in arguments)
    words = [*flags, "--", *arguments] if like_flags else [*arguments, *flags]
    return " ".join(map(_shell_word, ["evallog", name, *words]))


def joined_command(words: Sequence[str]) -> str:
    """Return the command whose words are evallog, its name, its arguments and then its options.

    The first argument may begin with a dash, and no further argument does.
    """
    _, name, *rest = words
    count = next((at for at, word in enumerate(rest) if at and word.startswith("-")), len(rest))
    return shell_command(name, rest[:count], *rest[count:])


def with_flags(message: str, argument: str, flags: Sequence[str]) -> str:
    """Add options to the command that ends a message. `argument` is that command's only one."""
    ending = f" -- {_shell_word(argument)}" if argument.startswith("-") else ""
    return " ".join([message.removesuffix(ending), *map(_shell_word, flags)]) + ending


def _shell_word(word: str) -> str:
    """Quote a word for a shell. Control codes cannot be shown, so they are written as escapes."""
    if visible(word) == word and "\n" not in word:
        return shlex.quote(word)
    spelled = (
        "".join(f"\\x{byte:02x}" for byte in os.fsencode(letter))
        if letter in "'\\" or not letter.isprintable()
        else letter
        for letter in word
    )
    return f"$'{''.join(spelled)}'"
