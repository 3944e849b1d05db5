"""Read Google-style docstrings."""

import inspect
import re
from typing import Any

from docstring_parser import DocstringStyle, parse

_SECTION = re.compile(r"^(Args|Attributes):$", re.MULTILINE)


def prose(thing: Any) -> str:
    """Return the docstring without its lists of arguments and attributes."""
    return _SECTION.split(inspect.cleandoc(thing.__doc__ or ""))[0].strip()


def described(*things: Any) -> dict[str, str]:
    """Return the text of each argument and attribute. The first thing to describe one wins."""
    found: dict[str, str] = {}
    for thing in reversed(things):
        for item in parse(thing.__doc__ or "", DocstringStyle.GOOGLE).params:
            for name in item.arg_name.split(","):
                found[name.strip(" *")] = " ".join((item.description or "").split())
    return found
