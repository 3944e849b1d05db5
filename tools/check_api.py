"""Fail if a program written against the last release would break. At a release, use --record.

`griffe check` needs the release in git's history, and knows no flags or names. So the release is
kept as a stub, and griffe compares that with the stub of today's code.
"""

import argparse
import keyword
import re
import sys
from collections.abc import Iterator, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import griffe
import vocabulary
from public_api import PublicAPI

import errorbar as eb

RELEASE = Path(__file__).with_name("released_api.pyi")
HEADER = f"""\
# What errorbar {eb.__version__} promised, less the changes that CHANGELOG.md announces.
# ruff: noqa
# fmt: off
"""


def stub() -> str:
    package = griffe.load(
        "errorbar",
        search_paths=[Path(eb.__file__).parents[1]],
        extensions=griffe.load_extensions(PublicAPI),
    )
    words = {f"{kind} names": dict.fromkeys(names) for kind, names in vocabulary.names().items()}
    words |= {
        f"scores of {kind}": dict.fromkeys(all_) for kind, all_ in vocabulary.scores().items()
    }
    words |= {f"study {part}": keys for part, keys in vocabulary.study_keys().items()}
    words |= vocabulary.flags()
    return "\n".join([HEADER, *_lines(package), *map(_as_function, words, words.values()), ""])


def _lines(parent: Any, indent: str = "") -> Iterator[str]:
    for name, member in sorted(parent.members.items()):
        if member.is_attribute:
            yield f"{indent}{name}: ..."
        elif member.is_function:
            member.returns = None
            yield f"{indent}def {member.signature()}: ..."
        else:
            bases = [getattr(one, "canonical_path", one) for one in getattr(member, "bases", ())]
            inherits = f"({', '.join(bases)})" * bool(bases)
            yield f"{indent}class {name}{inherits}:" + " ..." * (not member.members)
            yield from _lines(member, indent + "    ")


def _as_function(title: str, defaults: Mapping[str, Any]) -> str:
    """Spell words as keyword arguments, so that `errorbar fit --out` is `errorbar_fit(out=)`."""
    parameters = []
    for word, default in defaults.items():
        plain = default.as_posix() if isinstance(default, Path) else default
        parameters.append(Parameter(_identifier(word), Parameter.KEYWORD_ONLY, default=plain))
    return f"def {_identifier(title)}{Signature(parameters)}: ..."


def _identifier(words: str) -> str:
    name = re.sub(r"\W+", "_", words.replace("+", "_plus")).strip("_")
    return name + "_" * keyword.iskeyword(name)


def breakages(released: str, today: str) -> list[str]:
    versions = []
    for code in (released, today):
        versions.append(module := griffe.visit("errorbar", RELEASE, code))
        module.modules_collection.set_member("errorbar", module)
    found = griffe.find_breaking_changes(*versions)
    return [re.sub(r"\x1b\[\d+m", "", one.explain()) for one in found]  # Without colours.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    if parser.parse_args().record:
        RELEASE.write_text(stub(), encoding="utf-8", newline="\n")
    elif found := breakages(RELEASE.read_text(encoding="utf-8"), stub()):
        advice = f"If it is meant, give an upgrade step in CHANGELOG.md and edit {RELEASE.name}."
        sys.exit("\n".join([*found, advice]))
