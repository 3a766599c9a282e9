"""Errors that the command reports in one line, with exit status 2, and with no traceback."""

import contextlib
import difflib
import os
import traceback
from collections.abc import Iterable, Iterator

from gmploop.compat import runtime


class UsageError(Exception):
    pass


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return the end of a message, with the name that was probably meant."""
    return "".join(
        f" (did you mean {name!r}?)" for name in difflib.get_close_matches(wrong, list(names), 1)
    )


@contextlib.contextmanager
def blame(activity: str, advice: str = "") -> Iterator[None]:
    """Turn an error from the application's code into one line that says where it was raised."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if runtime.is_applications(frame.filename)]
        place = f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""
        message = f"{activity} raised {type(error).__name__}{place}: {' '.join(str(error).split())}"
        raise UsageError(message + (f" ({advice})" if advice else "")) from None
