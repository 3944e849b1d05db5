"""Word advice for whoever reads it. The command has no `x`, and no `eb.ood.Network`."""

from errorbar._errors import on_command_line


def in_python(advice: str) -> str:
    """Return advice that no flag can follow, or nothing on the command line."""
    return "" if on_command_line() else advice


def named(argument: str) -> str:
    """Spell the name of an argument, with no value."""
    if not on_command_line():
        return argument
    plain = {"x": "the data", "y": "the labels", "net": "the network"}
    return plain.get(argument) or f"--{argument.replace('_', '-')}"
