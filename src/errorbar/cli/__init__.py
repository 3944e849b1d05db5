"""The `errorbar` command. Each subcommand imports what it needs only when it runs."""

from errorbar.cli.app import main

__all__ = ["main"]
