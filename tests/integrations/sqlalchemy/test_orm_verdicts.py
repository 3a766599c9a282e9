"""Which uses of SQLAlchemy leave home, and that they give the same results there."""

import asyncio
import contextvars
import re

import pytest
from ormtools import marks, running

from gmploop.isolation import Level
from isolation.programs import cases, judge

pytestmark = marks


def verdict_of(program):
    return contextvars.Context().run(judge, program.subject())


@cases("""
## rows, a property and a method
---
async with Session() as s:
    rows = (await s.scalars(select(User).where(User.id > 0).order_by(User.id).limit(20))).all()
return [(user.title, user.as_dict()) for user in rows]
## get, add, flush and delete
---
async with Session.begin() as s:
    user = await s.get(User, 1)
    post = Post(text="new", user=user)
    s.add(post)
    await s.flush()
    await s.refresh(post)
    await s.delete(post)
    return post.text, post.user_id
## attributes by name
---
async with AsyncSession(engine) as s:
    user = (await s.execute(select(User).filter_by(name="bob"))).scalar_one()
    for name, value in {"name": "Bob"}.items():
        setattr(user, name, value)
    user.extra["seen"] = True
    return [getattr(user, name) for name in ("name", "extra")], User(**{"name": "x"}).name
## eager loading
WITH_POSTS = select(User).options(selectinload(User.posts)).order_by(User.id)
---
async with Session() as s:
    users = await s.scalars(WITH_POSTS)
    post = await s.scalar(select(Post).options(joinedload(Post.user)).order_by(Post.id))
    return [[post.text for post in user.posts] for user in users], post.user.name
## Core and text
users = sa.Table("users", sa.MetaData(), sa.Column("id", sa.Integer), sa.Column("name", sa.Text))
---
async with engine.connect() as c:
    rows = await c.execute(users.select().where(users.c.name.in_(["ann", "cy"])).order_by("id"))
    count = await c.scalar(select(func.count()).select_from(users))
    one = await c.execute(text("SELECT :n + 1 AS n"), {"n": 2})
    return [dict(row._mapping) for row in rows], count, dict(one.mappings().one())
## streams
---
async with Session() as s:
    names = [user.title async for user in await s.stream_scalars(select(User).order_by(User.id))]
    return names, [row.id async for row in await s.stream(select(Post.id).order_by(Post.id))]
## an error
---
try:
    async with engine.begin() as c:
        await c.execute(sa.insert(User).values(id=1, name="again").returning(User.id))
except sa.exc.IntegrityError as error:
    return type(error).__name__
## an upsert and a join
---
async with Session() as s:
    new = postgresql.insert(User).values(id=1, name="ann")
    await s.execute(new.on_conflict_do_nothing())
    counts = select(User.name, func.count(Post.id).label("n")).join(User.posts).group_by(User.name)
    return [(row.name, row.n) for row in await s.execute(counts.order_by(User.name.desc()))]
## an alias, a merge and a subquery
---
async with Session() as s:
    other = aliased(User)
    ids = select(Post.user_id).subquery()
    user = await s.merge(User(id=2, name="bob"))
    user.name = User.name + "!"
    pairs = select(User, other.name).join(other, other.id == User.id + 1).order_by(User.id)
    rows = await s.execute(pairs.where(User.id.in_(select(ids.c.user_id))))
    return [(one.name.upper(), name) for one, name in rows]
## polymorphism
class Animal(Base):
    __tablename__ = "animals"
    id: Mapped[int] = mapped_column(primary_key=True)
    sort: Mapped[str]
    __mapper_args__ = {"polymorphic_on": "sort", "polymorphic_identity": "animal"}
class Dog(Animal):
    __mapper_args__ = {"polymorphic_identity": "dog"}
    def sound(self):
        return "woof"
---
async with Session() as s:
    await s.execute(sa.insert(Animal), [{"sort": "dog"}])
    return (await s.scalar(select(Animal))).sound()
## harmless callbacks
class Colour(enum.Enum):
    RED = 1
class Loud(sa.TypeDecorator):
    impl, cache_ok = sa.String, True
    def process_bind_param(self, value, dialect):
        return value.upper()
    def process_result_value(self, value, dialect):
        return value + "!"
class Note(AsyncAttrs, Base):
    __tablename__ = "notes"
    id = mapped_column(sa.Uuid, primary_key=True, default=uuid.uuid4)
    made = mapped_column(sa.DateTime, default=lambda: datetime.datetime.now())
    seen = mapped_column(sa.DateTime, default=func.now(), onupdate=func.now())
    colour: Mapped[Colour] = mapped_column(default=Colour.RED)
    text = mapped_column(Loud)
    size = mapped_column(sa.Integer)
    def __init__(self, text):
        super().__init__(text=text)
    @validates("text")
    def trim(self, key, value):
        return value.strip()
    @hybrid_property
    def double(self):
        return self.size * 2
    @hybrid_method
    def above(self, size):
        return self.size > size
@event.listens_for(Note, "before_insert")
def measure(mapper, connection, note):
    note.size = len(note.text)
---
async with Session() as s:
    s.add(Note(" hi "))
    note = await s.scalar(select(Note).where(Note.double == 4, Note.above(1)))
    note.seen.isoformat()
    s.expire(note)
    return await note.awaitable_attrs.text, note.double, note.above(1), note.colour.name
## the older style
OldBase = declarative_base(metadata=Base.metadata)
class Tag(OldBase):
    __tablename__ = "tags"
    id = sa.Column(sa.Integer, primary_key=True)
    name = sa.Column(sa.String(20), default="none")
OldSession = sessionmaker(engine, class_=AsyncSession)
---
async with OldSession() as s:
    s.add(tag := Tag())
    await s.flush()
    return tag.name
## a dataclass and pydantic
import pydantic
class Item(MappedAsDataclass, Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    tags: Mapped[list] = mapped_column(postgresql.JSONB, default_factory=list)
class Shown(pydantic.BaseModel, from_attributes=True):
    tags: list[str]
---
async with Session() as s:
    s.add(item := Item())
    item.tags.append("a")
    await s.flush()
    return Shown.model_validate(item).model_dump()
""")
async def test_leaves_home(postgresql_url, source):
    async with running(postgresql_url, source) as program:
        expected = await program.subject()
        verdict = verdict_of(program)
        assert verdict.level is Level.READING, verdict.reason
        assert await asyncio.gather(*(program.subject() for _ in range(8))) == [expected] * 8
        assert asyncio.get_running_loop().scheduler.ps
        assert verdict.holds()


NOTE = """
def note(*arguments):
    BOX.append(1)
    return "noted"
class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
"""
SAVES = """---
async with Session() as s:
    s.add(Note(text="a"))
    await s.flush()
    s.expunge_all()
    return len((await s.scalars(select(Note))).all())
"""


@cases("""
## a default
    other = mapped_column(sa.Text, default=lambda: note())
## a default with a context
    other = mapped_column(sa.Text, default=lambda context: note())
## a default that is a builtin's method
    other = mapped_column(sa.Text, default=functools.partial(BOX.append, 1))
## a validator
    check = validates("text")(lambda self, key, value: note())
## a reconstructor
    loaded = reconstructor(lambda self: note())
## a constructor
    def __init__(self, text):
        note()
## a listener of a mapper
event.listen(Note, "after_insert", note)
## a listener of a base
event.listen(Base, "before_insert", note, propagate=True)
## a listener of an attribute
event.listen(Note.text, "set", note)
## a listener of the engine
event.listen(engine.sync_engine, "before_cursor_execute", note)
## a builtin listener
event.listen(engine.sync_engine, "begin", BOX.append)
## a listener of the pool
event.listen(engine.sync_engine, "checkout", note)
## a listener of sessions
class Noting(sa.orm.Session):
    pass
event.listen(Noting, "after_flush", note)
Session.configure(sync_session_class=Noting)
## a session of its own class
class Noting(AsyncSession):
    def add(self, instance):
        note()
Session.class_ = Noting
## a type that converts what it sends
class Noting(sa.TypeDecorator):
    impl, cache_ok, process_bind_param = sa.Text, True, note
Note.other = mapped_column(Noting)
## a type that converts what it gets
class Noting(sa.TypeDecorator):
    impl, cache_ok, process_result_value = sa.Text, True, note
Note.other = mapped_column(postgresql.ARRAY(Noting), default=lambda: ["a"])
## a type of its own
class Noting(sa.types.UserDefinedType):
    cache_ok, get_col_spec = True, lambda self: "text"
    def bind_processor(self, dialect):
        return note
Note.other = mapped_column(Noting)
## a serialiser
engine.sync_engine.dialect._json_serializer = lambda value: json.dumps(note())
Note.other = mapped_column(sa.JSON, default=1)
""")
async def test_a_callback_that_writes_keeps_code_at_home(postgresql_url, source):
    source = f"{NOTE}    text = mapped_column(sa.Text)\n{source}{SAVES}"
    async with running(postgresql_url, source.lstrip()) as program:
        program.BOX.clear()
        await program.subject()
        assert program.BOX
        why = verdict_of(program).reason.why
        assert re.search(r"BOX|append|[Nn]ot(e|ing)\b|sync_session", why)


@cases("""
## a shared session
shared = Session()
---
await shared.get(User, 1)
await shared.close()
## a scoped session
from sqlalchemy.ext.asyncio import async_scoped_session
scoped = async_scoped_session(Session, asyncio.current_task)
---
await scoped.get(User, 1)
await scoped.remove()
## reading a shared instance
USER = User(name="shared")
---
return USER.name
## adding a shared instance
USER = User(name="shared")
---
async with Session() as s:
    s.add_all([USER])
## a shared instance in a collection
POST = Post(text="shared")
---
User(name="new").posts.append(POST)
## a shared value that comes back from a query
---
async with Session() as s:
    s.add(user := User(id=9, name="new", extra=SHARED))
    (await s.get(User, 9)).extra["words"].append([])
    (await s.get(User, 9)).extra["words"][-1].append(1)
## a shared default
class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    extra = mapped_column(sa.JSON, default=SHARED)
---
async with Session() as s:
    s.add(note := Note())
    await s.flush()
    note.extra["more"] = []
## a subclass's method that writes
class Animal(Base):
    __tablename__ = "animals"
    id: Mapped[int] = mapped_column(primary_key=True)
    sort: Mapped[str]
    __mapper_args__ = {"polymorphic_on": "sort", "polymorphic_identity": "animal"}
class Dog(Animal):
    __mapper_args__ = {"polymorphic_identity": "dog"}
    def sound(self):
        SHARED["more"] = []
---
async with Session() as s:
    for animal in await s.scalars(select(Animal)):
        animal.sound()
## a related instance's method that writes
Post.mark = lambda self: SHARED.update(more=[])
---
async with Session() as s:
    for row in await s.execute(select(User).options(selectinload(User.posts))):
        row.User.posts[0].mark()
## a hybrid that writes
def noting(self):
    SHARED["more"] = []
    return self.id
User.noting = hybrid_property(noting)
---
async with Session() as s:
    await s.scalars(select(User).filter_by(noting=1))
## a function in a statement
---
async with Session() as s:
    await s.scalars(select(User).where(lambda: User.id == 1))
## a call that is not described
---
await engine.dispose()
""")
async def test_stays_home(postgresql_url, source):
    async with running(postgresql_url, source) as program:
        await program.subject()
        assert re.search("the shared|to call later|dispose", verdict_of(program).reason.why)


@cases("""
## the parameters of an update
---
async with Session() as s:
    user = await s.get(User, 1)
    await s.execute(sa.update(User), [{"id": 1, "extra": SHARED}])
    user.extra["more"] = []
## a parameter in an update
---
async with Session() as s:
    user = await s.get(User, 1)
    await s.execute(sa.update(User).values(extra=sa.bindparam("given", SHARED)))
    user.extra["more"] = []
## an update that was made at start-up
RESET = sa.update(User).values(extra=SHARED)
---
async with Session() as s:
    user = await s.get(User, 1)
    await s.execute(RESET)
    user.extra["more"] = []
## the parameters that an error holds
---
try:
    async with engine.connect() as c:
        await c.execute(text("SELECT 1 / 0, CAST(:words AS text[])"), SHARED)
except sa.exc.DBAPIError as error:
    error.params[0].append([])
""")
async def test_shared_value_that_comes_back_is_still_shared(postgresql_url, source):
    async with running(postgresql_url, source) as program:
        before = repr(program.SHARED)
        await program.subject()
        assert repr(program.SHARED) != before
        assert re.search("the shared|library may share", verdict_of(program).reason.why)


QUERY = "---\nasync with Session() as s:\n    return (await s.get(User, 1)).name\n"


async def test_first_uses_are_for_home(postgresql_url):
    async with running(postgresql_url, QUERY) as program:
        await program.engine.dispose()
        verdict = verdict_of(program)
        assert "has not connected" in verdict.reason.why
        await program.subject()
        assert not verdict.holds()
        verdict = verdict_of(program)
        assert verdict.level is Level.READING

        class Later(program.Base):
            __table__ = program.Post.__table__.alias()

        assert not verdict.holds()
        assert "before its first query" in verdict_of(program).reason.why
        program.configure_mappers()
        assert verdict_of(program).level is Level.READING


@pytest.mark.parametrize(
    "change",
    [
        "event.listen(engine.sync_engine, 'commit', print)",
        "event.listen(User, 'before_update', print)",
        "Session.configure(info={})",
        "User.__table__.c.name.default = sa.ColumnDefault(lambda: 'x')",
        "engine.sync_engine.dialect._json_deserializer = print",
    ],
)
async def test_a_change_of_the_setup_ends_the_verdict(postgresql_url, change):
    async with running(postgresql_url, QUERY) as program:
        verdict = verdict_of(program)
        assert verdict.level is Level.READING, verdict.reason
        exec(change, vars(program))
        assert not verdict.holds()
