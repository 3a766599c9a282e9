"""Settings of the whole process are shared data, if the application can change them."""

import contextvars
import decimal
import logging
import sys
import warnings

import pytest

from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_text, load

LOGS = """
log = logging.getLogger("shop")
---
time.sleep(0.01)
log.info("paid")
"""


@cases("""
## disabled for a while
def quietly(work):
    logging.disable(logging.CRITICAL)
    try:
        work()
    finally:
        logging.disable(logging.NOTSET)
## level in a generator
@contextlib.contextmanager
def level(logger, wanted):
    before = logger.level
    logger.setLevel(wanted)
    yield
    logger.setLevel(before)
## level in a class
class Quiet:
    def __enter__(self): logging.getLogger("shop").setLevel(50)
    def __exit__(self, *_): logging.getLogger("shop").setLevel(20)
## helper called twice
def verbosity(level): log.setLevel(level)
async def job():
    verbosity(50)
    verbosity(20)
## handler for a while
def capture(handler):
    log.addHandler(handler)
    log.removeHandler(handler)
## fields
def mute():
    log.disabled = True
    log.disabled = False
""")
def test_logging_that_is_changed_and_restored_is_shared(source):
    verdict = judge_text(source + LOGS)
    assert verdict.level is Level.READING
    assert "how logging is set up" in verdict.reason.why


@cases("""
## in main
async def main(verbose):
    logging.basicConfig(level=logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.WARNING)
    logging.getLogger("asyncio").setLevel(logging.WARNING)
    if verbose:
        log.setLevel(logging.DEBUG)
    else:
        log.setLevel(logging.INFO)
## in a helper
def set_up(level):
    root, console, file = logging.getLogger(), logging.StreamHandler(), logging.NullHandler()
    for old in root.handlers[:]:
        root.removeHandler(old)
    for name in ("a", "b"):
        logging.getLogger(name).setLevel(level)
    console.setLevel(level)
    file.setLevel(level)
    root.addHandler(console)
    root.addHandler(file)
    log.propagate = False
def main(): set_up(10)
## other things of the same names
class Player:
    def __init__(self): self.level = 1
    def win(self): self.level += 1
def pause(button):
    button.disable()
    button.disable()
""")
def test_logging_that_is_set_up_once_is_constant(source):
    assert judge_text(source + LOGS).level is Level.PRIVATE


@pytest.mark.parametrize(
    ("change", "use"),
    [
        ("time.tzset()", "datetime.datetime.now()"),
        ("time.tzset()", "datetime.datetime.fromtimestamp(0)"),
        ("time.tzset()", "datetime.datetime(2020, 1, 1).astimezone()"),
        ("locale.setlocale(locale.LC_ALL, '')", "datetime.date(2020, 1, 1).strftime('%B')"),
        ("csv.field_size_limit(10)", "list(csv.reader(['a']))"),
        ("sys.set_int_max_str_digits(0)", "json.loads('1')"),
        ("decimal.DefaultContext.prec = 3", "decimal.Decimal(1) / 3"),
        ("Image.MAX_IMAGE_PIXELS = None", "Image.new('L', (1, 1)).size"),
    ],
)
def test_code_reads_a_setting_that_a_function_can_change(change, use):
    source = f"import locale\nfrom PIL import Image\n---\nreturn {use}\n"
    assert judge_text(source).level is Level.PRIVATE
    assert judge_text(f"def change(): {change}\n{source}").level is Level.READING


@pytest.mark.parametrize(
    ("other", "level"),
    [
        ("pass", Level.PRIVATE),
        ("context.prec += 2", Level.READING),
        ("context.traps[decimal.Inexact] = True", Level.READING),
        ("return context.flags[decimal.Inexact]", Level.HOME),
    ],
)
def test_an_inherited_decimal_context_is_one_object(other, level):
    program = load(f"def other(context): {other}\n---\nreturn decimal.Decimal(1) / 3\n")
    context = contextvars.Context()
    context.run(decimal.getcontext)
    assert context.run(judge, program.subject()).level is level


NUMPY = """
import numpy as np, warnings
BOX = []
def note(*given): BOX.append(1); return ""
class Keep(logging.Handler):
    def emit(self, record): note()
---
return str(np.ones(2) / 0)
"""


@pytest.mark.parametrize(
    "setting", ["np.seterrcall(note)", "np.set_printoptions(formatter={'all': note})"]
)
def test_callbacks_in_numpys_settings_need_a_verdict(setting):
    program, context = load(NUMPY), contextvars.Context()
    assert context.run(judge, program.subject()).level is Level.PRIVATE
    context.run(exec, setting, vars(program))
    assert context.run(judge, program.subject()).level is Level.HOME


def test_what_shows_a_warning_needs_a_verdict(monkeypatch):
    program = load(NUMPY)
    monkeypatch.setattr(logging.getLogger("py.warnings"), "handlers", [program.Keep()])
    earlier = judge(program.subject())
    assert earlier.level is Level.PRIVATE
    for show in (program.note, logging._showwarning):
        monkeypatch.setattr(warnings, "showwarning", show)
        assert not earlier.holds()
        assert judge(program.subject()).level is Level.HOME


def test_warning_filters_are_shared_unless_each_context_has_its_own():
    is_apart = getattr(sys.flags, "context_aware_warnings", False)
    verdict = judge_text(f"def strict(): return warnings.catch_warnings(action='error'){NUMPY}")
    assert verdict.level is (Level.PRIVATE if is_apart else Level.READING)


@pytest.mark.parametrize(
    ("kept", "level"), [("abs", Level.PRIVATE), ("sys.set_int_max_str_digits", Level.READING)]
)
def test_a_setter_may_be_kept_in_a_table(kept, level):
    source = f"import sys\nHOOKS = [{kept}]\ndef change(): HOOKS[0](0)\n---\nreturn json.loads('1')"
    assert judge_text(source).level is level
