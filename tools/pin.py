"""Compare the public surface with tests/public_surface.txt, or with --write, rewrite that file."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import surface
from surface.entries import Entry, choices

PIN = Path(__file__).parents[1] / "tests" / "public_surface.txt"
HEADER = """\
# What errorbar promises, one fact a line. `python tools/pin.py --write` writes this file.
# After a release, lines may be added, but not changed or removed.
"""
REQUIRED = ", required"


def blocks() -> Iterator[list[str]]:
    for entry in sorted(surface.library(), key=lambda entry: entry.name):
        yield list(_lines(entry))
    for kind, names in surface.names().items():
        yield [f"{kind} {name}" + f" is {cls}" * bool(cls) for name, cls in sorted(names.items())]
    for kind, scores in surface.scores().items():
        yield [f"score of {kind}: {name}" for name in sorted(scores)]
    for command in surface.commands():
        yield list(_lines(command))
    keys = surface.study_keys()
    yield [f"study key {key}" + f" = {value}" * bool(value) for key, value in keys.items()]


def _lines(entry: Entry) -> Iterator[str]:
    yield f"{entry.name}: {entry.kind}"
    yield from (f"{entry.name}: extends {base}" for base in entry.bases)
    for one in sorted(entry.parameters or (), key=lambda one: (one.position or 999, one.name)):
        ways = [f"position {one.position}"] * bool(one.position) + ["by name"] * one.by_name
        value = REQUIRED if one.default is None else f", default {one.default}"
        yield f"{entry.name}: takes {one.name}, {' or '.join(ways)}{value}"
        for choice in sorted(map(repr, choices(one.hint))):
            yield f"{entry.name}: {one.name} can be {choice}"
    for member in sorted(entry.members, key=lambda member: member.name):
        yield from _lines(member)


def complaint(pinned: str, live: str) -> str:
    """Say how two texts differ, or return "" if they hold the same facts."""
    old, new = (
        dict.fromkeys(line for line in text.splitlines() if line and not line.startswith("#"))
        for text in (pinned, live)
    )
    owners = {line.partition(": ")[0] for line in old}
    added = [line for line in new if line not in old]
    # A new argument that has no default breaks every call that there is.
    demands = [one for one in added if one.endswith(REQUIRED) and one.partition(": ")[0] in owners]
    broken = [f"- {line}" for line in old if line not in new] + [f"+ {line}" for line in demands]
    harmless = [f"+ {line}" for line in added if line not in demands]
    parts = []
    if broken:
        parts += ["These break a promise, so programs that use them would change or fail:", *broken]
    if harmless:
        parts += ["These are only additions, which the next release will promise:", *harmless]
    if parts:
        parts.append("If that is meant, run: python tools/pin.py --write")
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    live = HEADER + "".join("\n" + "\n".join(block) + "\n" for block in blocks())
    if write:
        PIN.write_text(live, encoding="utf-8", newline="\n")
    else:
        sys.exit(complaint(PIN.read_text(encoding="utf-8"), live) or None)


if __name__ == "__main__":
    main()
