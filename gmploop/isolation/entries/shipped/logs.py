"""Logging and tracing."""

from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.entries.shipped import hooks

_LEVELS = "debug info warning warn error exception critical fatal log"
_LOGURU_LEVELS = "trace debug info success warning error exception critical log"

ENTRIES = (
    Entry(
        "structlog",
        "25.1 to 26.1",
        calls="""get_logger structlog.stdlib:get_logger
            structlog.contextvars:bind_contextvars clear_contextvars""",
        values=" ".join(f".{name}" for name in f"{_LEVELS} msg format".split()),
        threadsafe={
            "structlog._config:BoundLoggerLazyProxy structlog:BoundLoggerBase": (
                f"{_LEVELS} msg bind unbind try_unbind"
            ),
            "structlog.stdlib:ProcessorFormatter": "format",
        },
        home={
            ".new .setLevel .addHandler .removeHandler .handlers .parent": "may change a logger",
            "structlog.testing:LogCapture CapturingLogger CapturingLoggerFactory": "keeps lines",
            "structlog.stdlib:AsyncBoundLogger": "uses the loop's executor",
        },
        unless="threadlocal",
        uses="__structlog__",
        settings="""structlog._config:_CONFIG _Configuration.default_processors
            structlog.contextvars:_CONTEXT_VARS""",
        locked="structlog._output:_get_lock_for_file",
        binds="_context _initial_values",
        shared_arguments=1,  # A processor is given the logger.
        hook=hooks.structlog_output,
        gives_out="",
        sample="""
            import os, structlog
            structlog.configure(logger_factory=structlog.PrintLoggerFactory(open(os.devnull, "w")))
            log = structlog.get_logger()
            log.bind(n=n).info("served", rows=[n])
        """,
    ),
    Entry(
        "loguru",
        "0.7.3 to 0.8",
        values=" ".join(f".{name}" for name in _LOGURU_LEVELS.split()),
        threadsafe={"loguru._logger:Logger": f"{_LOGURU_LEVELS} bind opt patch"},
        home={
            ".add .remove .configure .level .enable .disable .reinstall": "changes the one logger",
            ".catch .contextualize .complete .parse": "is not followed",
            "loguru._simple_sinks:AsyncSink": "starts a task for each line",
        },
        uses="@property",
        settings="loguru._logger:context",
        binds="_options extra",
        shared_arguments=0,
        hook=hooks.logged_line,
        caches="enabled levels_lookup",
        gives_out="",
        sample="""
            import os
            from loguru import logger
            logger.remove()
            logger.add(open(os.devnull, "w"))
            logger.bind(n=n).info("served {}", n)
        """,
    ),
    Entry(
        "sentry_sdk",
        "3.1",
        unsafe="changes scopes that a task shares with its creator, and draws from random",
    ),
    Entry(
        "opentelemetry",
        "opentelemetry-api 1.46",
        unsafe="shares its spans between tasks, and draws their numbers from random",
    ),
)
