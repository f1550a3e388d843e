"""`tinygrad-bp study`: run a study, print its table and save its plot."""

import argparse
import importlib.util
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from .._extras import how_to_install
from .catalogue import STUDIES
from .study import Outcome


def main(argv: list[str]) -> int:
    """Run the command and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.name is None:
        parser.print_help()
        return 0
    folder = Path(options.output)
    if options.plot and not folder.is_dir():
        parser.error(f"--output must be a folder that exists, but got {options.output!r}")
    if importlib.util.find_spec("llvmlite") is None:
        print(f"Without llvmlite this can take minutes. {how_to_install('jit')}", file=sys.stderr)
    names = list(STUDIES) if options.name == "all" else [options.name]
    spawn = multiprocessing.get_context("spawn")  # forking a process that has threads is unsafe
    status = 0
    with ProcessPoolExecutor(options.jobs, spawn) if options.jobs > 1 else nullcontext() as executor:
        for name in names:
            outcome = STUDIES[name].run(options.seeds, executor)
            print(outcome, end="\n\n", flush=True)
            if options.plot:
                status |= _save(outcome, folder / f"{name}.{options.format}")
    return status


def _save(outcome: Outcome, path: Path) -> int:
    try:
        outcome.save(path)
    except (ImportError, OSError) as error:
        print(f"The plot was not saved. {error}", file=sys.stderr)
        return int(isinstance(error, OSError))  # the table alone is a success where matplotlib is absent
    print(f"Saved the plot as {path}", end="\n\n", flush=True)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tinygrad-bp study",
        description="Test one of the classic claims about backpropagation over many seeds.",
        epilog="studies:\n" + "\n".join(f"  {name:<20}{study.title}" for name, study in STUDIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", nargs="?", choices=[*STUDIES, "all"], metavar="NAME", help='a study, or "all"')
    add("--seeds", type=_count, metavar="N", help="seeds for each setting (default: the study's own number)")
    add("--jobs", type=_count, default=1, metavar="N", help="worker processes; the results are the same")
    add("--output", default=".", metavar="FOLDER", help="where to write NAME.png (default: here)")
    add("--format", choices=["png", "svg", "pdf"], default="png", help="of the plot (default: png)")
    add("--no-plot", dest="plot", action="store_false", help="only print the table")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, but got {text!r}")
    return int(text)
