"""What this Python can do, learnt without asking gmploop, so that a bug there skips no test."""

import os
import sys
import sysconfig

import pytest

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
_GIL_REQUESTED = sys._xoptions.get("gil", os.environ.get("PYTHON_GIL")) == "1"

IN_PARALLEL = sys.version_info >= (3, 14) and FREE_THREADED and not _GIL_REQUESTED
"""Whether gmploop should run Python code on several cores."""

parallel_only = pytest.mark.skipif(not IN_PARALLEL, reason="needs free-threaded Python 3.14")
