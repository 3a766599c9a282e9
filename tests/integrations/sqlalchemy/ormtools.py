"""Programs with an engine, two models and a few rows."""

import contextlib
import textwrap

import pytest

from isolation.programs import load
from support.build import parallel_only
from support.services import require_library

for _name in ("asyncpg", "greenlet", "sqlalchemy"):
    require_library(_name)

LISTENERS = require_library("sqlalchemy.event.registry")._key_to_collection
marks = [parallel_only, pytest.mark.gmploop_only, pytest.mark.usefixtures("no_cost_rule")]

IMPORTS = """
import sqlalchemy as sa
from sqlalchemy import ForeignKey, event, func, select, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import AsyncAttrs, AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.ext.hybrid import hybrid_method, hybrid_property
from sqlalchemy.orm import *
BOX = []
SHARED = {"words": []}

def is_away():
    return threading.current_thread().name != "MainThread"
"""
MODELS = """
class Base(DeclarativeBase):
    pass

class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    extra: Mapped[dict] = mapped_column(sa.JSON, default=dict)
    posts: Mapped[list["Post"]] = relationship(back_populates="user", order_by="Post.id")

    @property
    def title(self):
        return self.name.title()

    def as_dict(self):
        return {column.name: getattr(self, column.name) for column in self.__table__.columns}

class Post(Base):
    __tablename__ = "posts"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    user: Mapped[User] = relationship(back_populates="posts")

Session = async_sessionmaker(engine, expire_on_commit=False)
"""


@contextlib.asynccontextmanager
async def running(url, source, options=""):
    """Yield a program whose tables are filled. All that it made is undone afterwards."""
    url = url.replace("postgresql", "postgresql+asyncpg", 1)
    engine = f"URL = {url!r}\nengine = create_async_engine(URL, {options})\n"
    before = set(LISTENERS)
    program = load(IMPORTS + engine + MODELS + textwrap.dedent(source))
    try:
        async with program.engine.begin() as connection:
            await connection.exec_driver_sql("DROP SCHEMA public CASCADE")
            await connection.exec_driver_sql("CREATE SCHEMA public")
            await connection.run_sync(program.Base.metadata.create_all)
        async with program.Session.begin() as session:
            for name in ("ann", "bob", "cy"):
                session.add(program.User(name=name, posts=[program.Post(text=f"by {name}")]))
        yield program
    finally:
        await program.engine.dispose()
        program.Base.registry.dispose()
        program.Base.metadata.clear()
        vars(program).clear()
        for key in set(LISTENERS) - before:  # Or they would keep later programs at home.
            LISTENERS.pop(key, None)
