"""Word a mistyped command line."""

import shlex

from cyclopts import CycloptsError, MissingArgumentError, UnknownOptionError, UnusedCliTokensError

from errorbar._keywords import grouping_advice


def explain(error: CycloptsError) -> str:
    if isinstance(error, UnknownOptionError):
        wrong = (error.token.keyword or error.token.value).partition("=")[0]
        known = [name.lstrip("-") for one in error.argument_collection for name in one.names]
        if advice := grouping_advice(wrong.lstrip("-"), known, "--{}"):
            return f"Unknown option: {wrong}. {advice}"
    if isinstance(error, UnusedCliTokensError):
        return (
            f"No flag takes {shlex.join(error.unused_tokens or ())}. Put a flag such as --target "
            "before it, or quote a name or a pattern as one word."
        )
    missing = isinstance(error, MissingArgumentError) and not error.tokens_so_far
    if missing and error.argument and not error.unused_tokens:
        return f"Give a value for {error.argument.name}."
    return str(error)
