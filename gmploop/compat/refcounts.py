"""What depends on how CPython counts references.

Without the GIL, each use of an object that another thread made is an atomic write to that object.
Two cores that loop over one shared number are slower than one. `defer` and `share_constants`
prevent that. With the GIL, they do nothing.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import marshal
import sys
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType

from gmploop.compat import recompiled, runtime


def defer(*objects: object) -> None:
    """Stop counting the interpreter's own references to these objects.

    Only the garbage collector frees them afterwards, and the program could see that delay. So this
    is for gmploop's own objects, which are in cycles anyway.
    """
    if runtime.runs_in_parallel():
        for each in objects:
            _enable_deferred_counting()(id(each))


@functools.cache
def _enable_deferred_counting() -> Callable[[int], object]:
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        name = "PyUnstable_Object_EnableDeferredRefcount"
        return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)((name, ctypes.pythonapi))
    return id


def share_constants(functions: Iterable[FunctionType]) -> bool:
    """Give functions equal code whose constants are not counted. Say whether any has changed.

    CPython does not count the constants of code that it loads from a `.pyc` file. It does count
    those of a module that it has just compiled, so such code is loaded again in the same way.
    """
    if not runtime.runs_in_parallel():
        return False
    counted = [function for function in functions if _has_counted_constants(function.__code__)]
    for function in counted:
        copy = marshal.loads(marshal.dumps(code := function.__code__))
        _note_copy(copy, code)
        function.__code__ = copy
    return bool(counted)


def _note_copy(copy: CodeType, code: CodeType) -> None:
    recompiled.note(copy, code)
    for inner, its_original in zip(copy.co_consts, code.co_consts, strict=True):
        if type(inner) is CodeType:
            _note_copy(inner, its_original)


def _has_counted_constants(code: CodeType) -> bool:
    return any(
        _has_counted_constants(each)
        if type(each) is CodeType
        else type(each) in (int, float, str, bytes) and not sys._is_immortal(each)
        for each in code.co_consts
    )


def are_unshared(containers: list[object], others: int) -> bool:
    """Say whether nested containers can only be reached through the first, the outermost.

    Beside this list, the first may have `others` references, and each of the rest only one.
    """
    own = max(map(sys.getrefcount, [[]]))  # What a count includes of the list and of the call.
    first, *rest = map(sys.getrefcount, containers)
    if first > own + others or max(rest, default=0) > own + 1:
        return False
    return not any(map(weakref.getweakrefcount, containers))


def flush_open_files() -> None:
    """Call this at exit. A file in a global variable is closed by the last garbage collection.

    Without the GIL that goes by addresses, and can close the descriptor before the text has been
    flushed. The analyser's many small objects can bring that about.
    """
    kinds = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
    for each in gc.get_referrers(*kinds) if "t" in sys.abiflags else ():
        if type(each) in kinds:
            with contextlib.suppress(OSError, ValueError):
                raw = getattr(getattr(each, "buffer", each), "raw", None)
                if type(raw) is io.FileIO and raw.writable() and raw.seekable():  # It cannot block.
                    each.flush()
