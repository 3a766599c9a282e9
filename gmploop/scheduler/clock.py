"""The scheduler's clock, which goes on while a test freezes the program's."""

import time
from functools import partial

# freezegun replaces the functions of `time` under every name that any module has for them.
monotonic = partial(time.monotonic)
