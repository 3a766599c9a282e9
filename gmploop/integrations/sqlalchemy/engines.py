"""Checks that an engine, or a maker of sessions, is one that code on any thread may use."""

from typing import Any

from gmploop.integrations import stock
from gmploop.integrations.sqlalchemy import models
from gmploop.integrations.sqlalchemy.survey import rely_on
from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import patches
from gmploop.isolation.libraries.asyncio import use_network
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.rules import Effect

SESSION_OPTIONS = frozenset(
    {"bind", "autoflush", "autocommit", "autobegin", "expire_on_commit", "future", "class_"}
    | {"close_resets_only", "join_transaction_mode"}
)
_NAME = "an SQLAlchemy engine"
_OFTEN_PATCHED = (
    "sqlalchemy.ext.asyncio.session:AsyncSession",
    "sqlalchemy.ext.asyncio.engine:AsyncConnection",
    "sqlalchemy.orm.session:Session",
    "sqlalchemy.engine.base:Connection",
)
_OF_THE_DRIVER = "connect_utils connection connresource prepared_stmt protocol transaction"
_REACH_THE_DRIVER = "driver_connection get_raw_connection raw_connection"
"""With these, the application could leave callbacks on a connection."""


def _require(analysis: Analysis, part: Any, role: str, *names: str) -> None:
    cls = type(part)
    if cls.__name__ not in names or not catalogue.is_genuine(cls):
        what = classes.with_article(classes.name_of(cls))
        analysis.refuse(_NAME, f"uses SQLAlchemy with {what} as its {role}")


def use_engine(analysis: Analysis, async_engine: Any) -> None:
    _require(analysis, async_engine, "engine", "AsyncEngine")
    engine = async_engine.sync_engine
    _require(analysis, engine, "engine", "Engine")
    _require(analysis, dialect := engine.dialect, "driver", "PGDialect_asyncpg")
    pool = rely_on(analysis, engine, "pool")
    _require(analysis, pool, "pool", "AsyncAdaptedQueuePool", "NullPool")
    # The first connection sets the dialect up, under a lock that is not for threads.
    if not rely_on(analysis, pool.dispatch.connect, "_exec_w_sync_once"):
        analysis.refuse(_NAME, f"uses {_NAME} that has not connected yet", "none is needed")
    rely_on(analysis, engine, "_execution_options")
    stock.forbid_names(analysis, _NAME, _REACH_THE_DRIVER)
    models.use_dialect(analysis, dialect)
    models.use(analysis, engine)

    from gmploop.integrations.sqlalchemy import adapter

    adapter.share(analysis, pool)
    for part in (async_engine, engine, dialect, pool):
        patches.watch(analysis, type(part))
    for name in _OFTEN_PATCHED:
        patches.watch(analysis, catalogue.locate(name))
    use_network(analysis, *(f"asyncpg.{name}" for name in _OF_THE_DRIVER.split()))
    emit_through(analysis, "sqlalchemy", "asyncpg")
    # A cancelled call leaves a task behind, which closes its connection.
    analysis.affect(Effect.USES_TASK | Effect.VARIES | Effect.SPAWNS)


def use_maker(analysis: Analysis, maker: Any) -> None:
    cls, options = rely_on(analysis, maker, "class_"), rely_on(analysis, maker, "kw")
    usual = catalogue.locate("sqlalchemy.ext.asyncio:AsyncSession")
    is_copy = classes.module_of(cls).startswith("sqlalchemy.") and cls.__bases__ == (usual,)
    if cls is not usual and not is_copy:  # `sessionmaker` makes a subclass.
        analysis.refuse(_NAME, f"uses {classes.with_article(classes.name_of(cls))}")
    analysis.guards.contents(options)
    for name in sorted(options.keys() - SESSION_OPTIONS):
        analysis.refuse(name, f"uses SQLAlchemy sessions with the option {name}")
    patches.watch(analysis, type(maker))
    use_engine(analysis, options.get("bind"))
