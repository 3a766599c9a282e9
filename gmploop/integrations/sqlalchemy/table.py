"""Statements, sessions and connections that the code makes, on a shared engine."""

from collections.abc import Container
from typing import Any

from gmploop.integrations.sqlalchemy import engines, models
from gmploop.integrations.sqlalchemy.models import INTERNAL
from gmploop.integrations.sqlalchemy.survey import is_a, mapper_of
from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.values import NOTHING, SCALAR, Constant, Own, Value, join
from gmploop.isolation.entries.tables import AttributesWhere
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import assignments, attributes, calls, live, lookup
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import INERT, held, holding
from gmploop.isolation.rules import Call, Kind, Library, Result, Rule, each, hook, qualified


def _public(result: Result, but: Container[str] = ()) -> dict[str, Result]:
    """The same result for every attribute that is not private."""
    return AttributesWhere(lambda name: not name.startswith("_") and name not in but, result)


def _taking(returns: Result, **settings: Any) -> Rule:
    """The rule for a call that may keep any of its arguments."""

    def take(call: Call) -> Value:
        models.use(call.analysis)
        models.accept(call.analysis, call.arguments.everything())
        return returns(call)

    return hook(take, **settings)


# Statements and their parts. One that the code makes holds what its rows may hold.


def _sql(call: Call) -> Value:
    models.use(call.analysis, *filter(_is_construct, results.targets(call.first)))
    return SQL(call)


def _is_construct(target: object) -> bool:
    return is_a(type(target), "ClauseElement QueryableAttribute Load")


def _entities(call: Call, given: Value) -> Value | None:
    """The instances of these classes. None unless all of them are mapped."""
    mappers = [mapper_of(atom.target) if type(atom) is Constant else None for atom in sorted(given)]
    if None in mappers:
        return None
    return join(models.instances(call.analysis, mapper) for mapper in mappers)


def _select(call: Call) -> Value:
    found = _entities(call, call.arguments.everything())
    return _sql(call) if found is None else call.analysis.container(found, "select", ENTITIES)


def _columns(call: Call) -> Value:
    _sql(call)
    return COLUMNS(call)


def _function(call: Call) -> Value:
    _sql(call)
    return FUNCTION(call)


def _columns_or_method(call: Call) -> Value:
    is_table = any(is_a(type(each), "Table") for each in results.targets(call.first))
    return _columns(call) if is_table else _function(call)


_BUILDS = _taking(_sql)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or")
_NARROWING = """where filter filter_by order_by group_by having limit offset fetch slice distinct
    join outerjoin join_from outerjoin_from select_from options with_for_update execution_options
    params prefix_with suffix_with correlate correlate_except add_cte"""
_OTHER_METHODS = """add_columns with_only_columns from_statement subquery scalar_subquery alias cte
    lateral exists union union_all except_ intersect select insert update delete from_select
    returning return_defaults on_conflict_do_nothing bindparams label desc asc nulls_first
    nulls_last nullsfirst nullslast like ilike not_like not_ilike notlike notilike in_ not_in notin_
    is_ is_not isnot is_distinct_from is_not_distinct_from between contains icontains startswith
    istartswith endswith iendswith match regexp_match regexp_replace concat collate cast over
    within_group any has any_ all_ and_ of_type contained_by overlap has_key has_any has_all
    as_string as_integer as_float as_boolean as_numeric as_json self_group"""
_LOADERS = """selectinload joinedload subqueryload lazyload immediateload noload raiseload
    defaultload contains_eager load_only defer undefer undefer_group"""
SQL = Kind("an SQL construct", by_identity=True, with_subclasses=True)
FUNCTION = Kind("an SQL function", {"__call__": _BUILDS})
_OF_COLUMNS = {
    **each("__getitem__ __iter__ get", hook(_sql)),
    **each("keys values items", hook(lambda call: call.analysis.plain(_sql(call)))),
    "__contains__": results.CONVERTS,
}
COLUMNS = Kind("a table's columns", _OF_COLUMNS, _public(_sql, but=_OF_COLUMNS))
SQL.methods = {
    **each(f"{_NARROWING} {_OTHER_METHODS} {_LOADERS}", _BUILDS),
    **each("values ordered_values on_conflict_do_update", _BUILDS),
    **each("op bool_op", _taking(_function)),
    **{f"__{side}{name}__": _BUILDS for name in _ARITHMETIC for side in ("", "r")},
    **each("__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __neg__ __invert__ __getitem__", _BUILDS),
}
SQL.attributes = {
    **each("c excluded selected_columns", _columns),
    "columns": _columns_or_method,
    **each("name key", results.scalar),
    "astext": _sql,
}
ENTITIES = Kind(
    "a select of mapped classes",
    methods={**SQL.methods, **each(_NARROWING, _taking(results.first))},
    attributes=SQL.attributes,
)


# The attributes of mapped classes.


def _get(call: Call) -> Value:
    models.use(call.analysis, *results.targets(call.first))
    if not models.private(call.analysis, call.arguments.get(1)):
        return call.first
    return join(
        models.held_by(call.analysis, each.property) for each in results.targets(call.first)
    )


def _set(call: Call) -> Value:
    models.use(call.analysis, *results.targets(call.first))
    models.private(call.analysis, call.arguments.get(1))
    models.accept(call.analysis, value := call.arguments.get(2))
    value = frozenset(atom for atom in value if lookup.kind_of(atom) not in (SQL, ENTITIES))
    for attribute in results.targets(call.first):  # A flush replaces SQL by its result.
        models.assign(call.analysis, attribute.key, value)
    return SCALAR


def _function_of(call: Call, hybrid: Any, *names: str) -> Value:
    """The first of these functions that a hybrid has."""
    item, state = call.analysis.guards.item, classes.instance_dict(hybrid)
    for name in ("custom_comparator", "update_expr", "bulk_dml_setter"):
        if item(state, name) not in (None, classes.MISSING):
            call.analysis.refuse(name, f"uses a hybrid property with a {name}")
    found = next(filter(None, (item(state, name) for name in names)), None)
    return live.constant(call.analysis, found, "a hybrid's function")


def _get_hybrid(call: Call) -> Value:
    analysis, found = call.analysis, NOTHING
    instance = call.arguments.get(1) - analysis.scalars
    for hybrid in results.targets(call.first):
        if is_a(type(hybrid), "hybrid_method"):
            function = _function_of(call, hybrid, "func" if instance else "expr")
            found |= join(analysis.bound(function, a) for a in instance or call.arguments.get(2))
        elif instance:
            found |= results.invoke(call, _function_of(call, hybrid, "fget"), instance)
        else:
            function = _function_of(call, hybrid, "expr", "fget")
            models.accept(analysis, results.invoke(call, function, call.arguments.get(2)))
            found |= _sql(call)
    return found


def _set_hybrid(call: Call) -> Value:
    name = "fset" if call.name == "__set__" else "fdel"
    setters = join(_function_of(call, hybrid, name) for hybrid in results.targets(call.first))
    return results.invoke(call, setters, *call.arguments.positional[1:])


def _initialise(call: Call) -> Value:
    """The `__init__` that SQLAlchemy puts around a mapped class's own."""
    analysis = call.analysis
    models.note_made(analysis, call.first)
    original = analysis.guards.item(call.target.__globals__, "original_init")
    return calls.call(analysis, live.constant(analysis, original, "__init__"), call.arguments)


def _set_keywords(call: Call) -> Value:
    for name, value in call.arguments.keywords.items():
        assignments.put(call.analysis, call.first, name, value)
    if call.arguments.named:
        assignments.put_any(call.analysis, call.first, call.arguments.named)
    return SCALAR


def _of_held(call: Call) -> Value:
    return attributes.get(call.analysis, held(call), call.name)


ATTRIBUTE = Kind(
    "a mapped attribute",
    methods={**SQL.methods, "__get__": hook(_get), **each("__set__ __delete__", hook(_set))},
    attributes=SQL.attributes,
    by_identity=True,
)
HYBRID = Kind(
    "a hybrid attribute",
    methods={"__get__": hook(_get_hybrid), **each("__set__ __delete__", hook(_set_hybrid))},
    by_identity=True,
)
ALIAS = Kind("an aliased class", attributes=_public(_of_held))
AWAITABLE_ATTRIBUTES = Kind(
    "awaitable_attrs",
    attributes=_public(lambda call: kinds.awaitable(call.analysis, _of_held(call))),
    stays=True,
)
WITH_AWAITABLE_ATTRIBUTES = Kind(
    "a mapped instance",
    attributes={"awaitable_attrs": holding(AWAITABLE_ATTRIBUTES, results.first)},
    otherwise_plain=True,
)


# Results. A row behaves as plain data.


def _values(call: Call) -> Value:
    """What the rows of the statement that is the first argument may hold."""
    analysis, found = call.analysis, SCALAR
    for atom in call.arguments.get(1, "statement"):
        if type(atom) is Own and atom.kind is ENTITIES:
            found |= analysis.read(atom.items)
        else:
            found |= models.anything(analysis)
    return found


def _row(call: Call) -> Value:
    return call.analysis.plain(held(call), "row")


def _fetching(item: Result) -> dict[str, Rule]:
    return {
        **each("first one one_or_none fetchone __iter__ __next__", hook(item)),
        **each("all fetchall fetchmany", hook(lambda call: call.analysis.container(item(call)))),
        "unique": _taking(results.first),
        "keys": hook(results.scalars),
        "close": INERT,
    }


SCALARS = Kind("a query's result", _fetching(held), stays=True)
RESULT = Kind(
    "a query's result",
    methods={
        **_fetching(_row),
        **each("scalar scalar_one scalar_one_or_none", hook(held)),
        "scalars": hook(holding(SCALARS, held)),
        **each("mappings tuples", hook(results.first)),
    },
    attributes={"rowcount": results.scalar, "inserted_primary_key": _row},
    stays=True,
)
_SCALAR_STREAM = Kind("a streamed result", {"__aiter__": hook(held)}, stays=True)
_STREAM = Kind(
    "a streamed result",
    methods={
        "__aiter__": hook(_row),
        "scalars": hook(holding(_SCALAR_STREAM, held)),
        "mappings": hook(results.first),
    },
    stays=True,
)


# Sessions and connections.


def _querying(returns: Result) -> Rule:
    return waits(_taking(returns, awaitable=True))


def _get_by_key(call: Call) -> Value:
    found = _entities(call, call.arguments.get(1, "entity"))
    return models.anything(call.analysis) if found is None else found | SCALAR


def _merge(call: Call) -> Value:
    mappers = filter(None, (mapper_of(atom.cls) for atom in sorted(results.rest(call))))
    return join(models.instances(call.analysis, mapper) for mapper in mappers)


def _engine(call: Call) -> None:
    for engine in results.targets(call.first):
        engines.use_engine(call.analysis, engine)


def _new_session(call: Call) -> None:
    """Check the arguments of `AsyncSession`, or of a call of a maker."""
    analysis, arguments = call.analysis, call.arguments
    if arguments.named or not arguments.keywords.keys() <= engines.SESSION_OPTIONS:
        analysis.refuse(call.name, "makes a session with options that are not known")
    for maker in results.targets(call.first) if call.target is None else ():
        engines.use_maker(analysis, maker)
    for atom in arguments.get(0 if call.target else None, "bind") - analysis.scalars:
        if type(atom) is Constant:
            engines.use_engine(analysis, atom.target)
        elif type(atom) is not Own or atom.kind is not CONNECTION:
            analysis.refuse(call.name, f"binds a session to {live.label(atom)}")


_ENDS = INERT.but(awaitable=True)  # With nothing to end, it does not wait.
TRANSACTION = Kind(
    "a transaction",
    methods={**context(results.first), **each("commit rollback close", _ENDS)},
    attributes={"is_active": results.scalar},
    stays=True,
)
TRANSACTION.methods["__await__"] = hook(results.first)
_QUERIES = {
    **context(results.first),
    "execute": _querying(holding(RESULT, _values)),
    "scalars": _querying(holding(SCALARS, _values)),
    "scalar": _querying(_values),
    **each("commit rollback close aclose invalidate", _ENDS),
    **each("begin begin_nested", hook(TRANSACTION)),
    **each("in_transaction in_nested_transaction", INERT),
}
CONNECTION = Kind(
    "a database connection",
    methods={
        **_QUERIES,
        "__await__": hook(results.first),
        "exec_driver_sql": _QUERIES["execute"],
        "execution_options": _taking(results.first, awaitable=True),
    },
    attributes=each("closed invalidated", results.scalar),
    stays=True,
)
SESSION = Kind(
    "a database session",
    methods={
        **_QUERIES,
        **each("get get_one", _taking(_get_by_key, awaitable=True)),
        **each(
            "add add_all expire expire_all expunge expunge_all",
            _taking(results.scalar, stores=results.rest),
        ),
        **each("delete flush refresh reset", _taking(results.scalar, awaitable=True)),
        "stream": _querying(holding(_STREAM, _values)),
        "stream_scalars": _querying(holding(_SCALAR_STREAM, _values)),
        "merge": _taking(_merge, awaitable=True),
        "connection": _taking(CONNECTION, awaitable=True),
    },
    attributes={"is_active": results.scalar},
    stays=True,
)
_OPENS_SESSION = hook(SESSION).after(_new_session)
MAKER = Kind("a session maker", each("__call__ begin", _OPENS_SESSION), by_identity=True)
ENGINE = Kind(
    "an SQLAlchemy engine", each("connect begin", hook(CONNECTION).after(_engine)), by_identity=True
)

_CONSTRUCTORS = """insert update delete text and_ or_ not_ asc desc nulls_first nulls_last
    nullsfirst nullslast distinct exists case cast type_coerce extract literal literal_column
    bindparam column table tuple_ true false null any_ all_ between union union_all except_
    intersect over label"""
_TYPES = """Integer BigInteger SmallInteger String Text Unicode Float Double Numeric Boolean Date
    DateTime Time Interval Uuid UUID JSON CHAR VARCHAR LargeBinary ARRAY"""
_DECLARATIVE = "sqlalchemy.orm.decl_api"

LIBRARY = Library(
    packages=("sqlalchemy",),
    # Without the GIL, an earlier greenlet crashes.
    read_against="SQLAlchemy 2.0.52 to 2.1, greenlet 3.5.6 to 3.5, asyncpg 0.31 to 0.32",
    functions={
        "sqlalchemy:select": _taking(_select),
        **each(f"{_CONSTRUCTORS} {_TYPES}", _BUILDS, "sqlalchemy"),
        **each(
            "insert array aggregate_order_by JSONB ARRAY", _BUILDS, "sqlalchemy.dialects.postgresql"
        ),
        **each(_LOADERS, _BUILDS, "sqlalchemy.orm"),
        "sqlalchemy.orm:aliased": _taking(holding(ALIAS, results.first)),
        "sqlalchemy.orm.attributes:flag_modified": _taking(results.scalar),
        "sqlalchemy.orm.decl_base:_declarative_constructor": hook(_set_keywords),
        "sqlalchemy.orm.instrumentation:<locals>.__init__": hook(_initialise),
        "sqlalchemy.ext.asyncio:AsyncSession": _OPENS_SESSION,
    },
    instances={
        "sqlalchemy.sql.elements:ClauseElement": SQL,
        "sqlalchemy.orm.strategy_options:Load": SQL,
        "sqlalchemy.sql.functions:_FunctionGenerator": Kind(
            "func", attributes=_public(_function), by_identity=True
        ),
        "sqlalchemy.orm.attributes:InstrumentedAttribute": ATTRIBUTE,
        **each("hybrid_property hybrid_method", HYBRID, "sqlalchemy.ext.hybrid"),
        "sqlalchemy.ext.asyncio:AsyncEngine": ENGINE,
        "sqlalchemy.ext.asyncio:async_sessionmaker": MAKER,
        "sqlalchemy.orm:sessionmaker": MAKER,
        **each("registry Mapper ClassManager", INTERNAL, "sqlalchemy.orm"),
        **each("MetaData types.TypeEngine", INTERNAL, "sqlalchemy"),
    },
    bases={
        **each("DeclarativeBase DeclarativeBaseNoMeta MappedAsDataclass", None, _DECLARATIVE),
        f"{_DECLARATIVE}:_DeclarativeTyping": None,
        "sqlalchemy.util:TypingOnly": None,
        "sqlalchemy.inspection:Inspectable": None,
        "sqlalchemy.ext.asyncio:AsyncAttrs": WITH_AWAITABLE_ATTRIBUTES,
    },
    metaclasses=qualified(
        "DeclarativeMeta DeclarativeAttributeIntercept DCTransformDeclarative", _DECLARATIVE
    ),
)
