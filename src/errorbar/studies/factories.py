"""The user's own functions, as a study names and calls them."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from errorbar._errors import InputError, suggest
from errorbar.jobs.user_code import Code
from errorbar.nets.seeding import all_seeded
from errorbar.studies.fill import no_key


def code_of(reference: Any, arguments: Any, folder: Path) -> Code:
    """Import a function, and check that it takes these arguments."""
    if not isinstance(arguments, dict | None):
        raise InputError(f"with must be keys and values, as in {{n: 500}}, not {arguments!r:.60}.")
    code = Code.named(str(reference), folder, arguments or {})
    try:
        taken = inspect.signature(code.value.func).parameters if arguments else {}
    except ValueError:  # Some compiled functions do not tell.
        return code
    if not any(one.kind is one.VAR_KEYWORD for one in taken.values()):
        for name in arguments or ():
            if name not in taken:
                advice = suggest(name, taken) if taken else "It takes none."
                raise InputError(f"{reference} has no argument {name!r}. {advice}")
    return code


def call(code: Code) -> Any:
    """Seed it, since what differs from run to run would never find its results again."""
    try:
        with all_seeded(0):
            return code.value()
    except Exception as error:
        raise InputError(
            f"{code.spec['factory']} failed ({type(error).__name__}: {error}). It must run with no "
            "arguments but those under with."
        ) from error


def made_by(reference: Any, arguments: Any, folder: Path, keys: Sequence[str]) -> Any:
    """Call a factory of data. A dictionary that it returns may have only these keys."""
    made = call(code_of(reference, arguments, folder))
    if isinstance(made, Mapping) and (wrong := [str(key) for key in made if key not in keys]):
        raise InputError(f"In what {reference} returned: {no_key(wrong[0], keys)}")
    return made
