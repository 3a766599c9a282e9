"""`gmploop audit`: checks what gmploop believes of libraries."""

import argparse

SUMMARY = "check library entries against the real libraries"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subjects",
        nargs="*",
        metavar="PACKAGE | FILE.py",
        help="by default, all that are installed",
    )


def main(arguments: argparse.Namespace) -> int:
    from gmploop.isolation.entries import audit  # Here, because it is slow to import.

    return audit.run(arguments.subjects)
