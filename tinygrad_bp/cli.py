"""The `tinygrad-bp` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from . import __version__

# Each module has `main(argv) -> int` and is imported only when its command is used.
COMMANDS = {
    "demo": ("demo", "train a net on two spirals and check its gradients against the hand-derived rules"),
    "explain": ("teach.command", "show how an expression is differentiated, step by step"),
    "study": ("studies.command", "run an experiment on one of the classic claims about backpropagation"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="tinygrad-bp",
        description="Automatic differentiation, held to the hand-derived rules of backpropagation.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command  # the rest is the subcommand's to parse
    if command is None:
        parser.print_help()
        return 0
    try:
        status = importlib.import_module(f".{COMMANDS[command][0]}", __package__).main(arguments[1:])
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; the flush at exit would fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ImportError as error:  # a missing extra, whose message has the install command
        print(f"tinygrad-bp {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
