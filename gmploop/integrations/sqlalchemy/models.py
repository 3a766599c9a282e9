"""Mapped classes: what their instances hold, and the application's code that SQLAlchemy calls.

A session may give back any instance that the code has seen. So a query gives all the instances of
its class, and a mapped attribute gives all that was ever assigned to one of that name.

Any code of the application's that SQLAlchemy can reach must have a known role here, such as a
validator's, and is judged in that role. Anything else keeps the code at home.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gmploop.integrations.sqlalchemy import listeners
from gmploop.integrations.sqlalchemy.survey import Survey, is_a, is_own, mapper_of, refuse, rely_on
from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Cell,
    Constant,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations, special_methods
from gmploop.isolation.libraries import decimal
from gmploop.isolation.libraries.logging import warn_through
from gmploop.isolation.rules import Call, Effect, Kind, Look, hook

INTERNAL = Kind("one of SQLAlchemy's own objects", by_identity=True, with_subclasses=True)
_DIALECT = Kind(
    "a dialect", {"type_descriptor": hook(results.rest)}, attributes={"name": results.scalar}
)
_IMMUTABLE = (
    "String Integer Numeric Float Boolean Date DateTime Time _AbstractInterval Uuid _Binary"
)
_CONVERSIONS = {"process_bind_param", "process_literal_param", "process_result_value"}
_OF_A_TYPE = {*_CONVERSIONS, "load_dialect_impl", "python_type", "impl", "cache_ok"}


def _cell(analysis: Analysis, *key: object) -> Cell:
    return analysis.cell(("sqlalchemy", *key))


@once()
def _sole(
    analysis: Analysis, tag: object, cls: type | None = None, kind: Kind | None = None
) -> Own:
    """The one atom with this tag, wherever the code comes by it."""
    return analysis.own(("sqlalchemy", tag), cls=cls, kind=kind)


def _internal(analysis: Analysis) -> Value:
    return only(_sole(analysis, "internal", None, INTERNAL))


@once()
def _foreign(analysis: Analysis) -> Value:
    return kinds.foreign(analysis, kinds.LIBRARY_DATA)


@dataclass
class _Progress:
    """How far an analysis has come with what its survey has found."""

    found: Survey = field(default_factory=Survey)
    judged: set[int] = field(default_factory=set)
    """The identities of all that has a known role."""
    done: object = None
    """The pass, and the size of the survey, when all of it was last judged."""
    is_judging: bool = False


@once()
def _progress(analysis: Analysis) -> _Progress:
    return _Progress()


def _mappers(analysis: Analysis) -> list[Any]:
    return _progress(analysis).found.mappers.copy()


# Values.


def private(analysis: Analysis, value: Value) -> list[Own]:
    """Even a read may change an instance or its session, so no other code may have it."""
    for atom in value:
        if type(atom) is Shared:
            analysis.refuse(atom.path.name, f"uses the shared {atom.path.name}, a mapped instance")
    return operations.change(analysis, value)


def instances(analysis: Analysis, mapper: Any) -> Value:
    """Those of a mapper's class and its subclasses, whether loaded or made by the code."""
    found = only(_sole(analysis, "loaded", mapper.class_))
    found |= analysis.read(_cell(analysis, "made", id(mapper.class_)))
    return found.union(*(instances(analysis, each) for each in list(mapper._inheriting_mappers)))


def note_made(analysis: Analysis, made: Value) -> None:
    for atom in private(analysis, made):
        use(analysis, atom.cls)
        analysis.write(_cell(analysis, "made", id(atom.cls)), only(atom))


def data(analysis: Analysis) -> Value:
    """What a column of any type may give."""
    made = _sole(analysis, "data")
    value = SCALAR | only(made) | analysis.read(_cell(analysis, "data"))
    analysis.store(made.items, value)
    return value


def _add_data(analysis: Analysis, value: Value) -> None:
    """Note values that may turn up in a column."""
    analysis.store(_cell(analysis, "data"), frozenset(filter(_is_data, value)))


def _is_data(atom: Atom) -> bool:
    if atom.cls:
        return mapper_of(atom.cls) is None
    return type(atom) is Own and (atom.kind is None or atom.kind.otherwise_plain)


def anything(analysis: Analysis) -> Value:
    """What the rows of any statement may hold."""
    return data(analysis) | analysis.read(_cell(analysis, "named"))


def assign(analysis: Analysis, name: str, value: Value) -> None:
    accept(analysis, value)
    analysis.store(_cell(analysis, "assigned", name), value)


def held_by(analysis: Analysis, mapped: Any) -> Value:
    """What a mapped attribute of an instance gives."""
    value = SCALAR | analysis.read(_cell(analysis, "assigned", mapped.key))
    if not is_a(type(mapped), "RelationshipProperty"):
        columns = getattr(mapped, "columns", ())
        return value.union(*(_loaded(analysis, column.type) for column in columns))
    if mapped.lazy in ("dynamic", "write_only") or mapped.collection_class not in (None, list, set):
        return _internal(analysis)
    if not mapped.uselist:
        return value | instances(analysis, mapped.mapper)
    collection = _sole(analysis, id(mapped))
    analysis.store(collection.items, instances(analysis, mapped.mapper))
    return value | only(collection)


def _loaded(analysis: Analysis, sql_type: Any) -> Value:
    if not is_a(type(sql_type), _IMMUTABLE) or sql_type._variant_mapping:
        return data(analysis)
    members = classes.instance_dict(sql_type).get("enum_class")
    return SCALAR if members is None else attributes.enum_members(analysis, members)


def accept(analysis: Analysis, value: Value) -> None:
    """Check what the code gives to SQLAlchemy, which may keep it and pass it to callbacks."""
    if value <= analysis.scalars:
        return
    seen = special_methods.look(analysis, value, Look.COMPARE)
    others = NOTHING
    for atom in sorted(seen - analysis.scalars):
        if type(atom) is Constant and (mapper_of(atom.target) or lookup.kind_of(atom)):
            _name(analysis, atom.target)
        elif mapper_of(atom.cls):
            private(analysis, only(atom))
        else:
            if atom.cls and lookup.find(analysis, atom.cls, "__clause_element__")[1]:
                analysis.refuse(live.label(atom), f"uses {live.label(atom)} as SQL")
            how = Look.DEEP if lookup.has_fields(atom) else Look.NOTHING
            others |= special_methods.look(analysis, only(atom), how)
    results.forbid_callbacks(Call(analysis, Arguments(), "SQLAlchemy", seen=others))
    _add_data(analysis, others)  # An update puts these very values into the session's instances.
    if any(type(atom) is Shared for atom in others):  # Like a view, it reads them later.
        analysis.accesses.note_new_object(analysis)


def _name(analysis: Analysis, target: Any) -> None:
    """A statement names this class or construct, so its rows may hold instances."""
    use(analysis, target)
    mappers = [mapper_of(target)] if classes.is_class(target) else _mappers(analysis)
    if not is_a(type(target), "QueryableAttribute Table Column"):
        found = join(instances(analysis, mapper) for mapper in mappers)
        analysis.write(_cell(analysis, "named"), found)


# The application's code.


def use(analysis: Analysis, *targets: Any) -> None:
    """The code uses these classes, or objects of SQLAlchemy's. Judge all that they may call."""
    progress = _progress(analysis)
    found = progress.found
    found.add(*(e.class_ if is_a(type(e), "InstrumentedAttribute") else e for e in targets))
    analysis.reads("SQLAlchemy", "uses SQLAlchemy, whose setup is shared", "none is needed")
    while not progress.is_judging:  # A callback may use more.
        sizes = map(len, (found.foreign, found.mappers, found.columns))
        state = analysis.current_pass, found.has_mutable_values, *sizes
        if progress.done == state:
            return
        progress.done, progress.is_judging = state, True
        try:
            _as_callback(analysis, partial(_judge_callbacks, analysis, found))
        finally:
            progress.is_judging = False


def _as_callback(analysis: Analysis, judge: Callable[[], Value]) -> Value:
    """It runs at other times than this, so it may neither write shared data nor block."""
    writing, analysis.writing = analysis.writing, None
    value, effects = analysis.effects_of(judge)
    if (own := analysis.writing) is not None:
        analysis.refuse_at(own, own.name, f"{own.why}, in a callback of SQLAlchemy's", own.fix)
    if Effect.BLOCKS in effects:
        analysis.refuse("SQLAlchemy", "uses SQLAlchemy, which may call code that blocks")
    analysis.writing, analysis.effects = writing, analysis.effects | effects
    return value


def _judge_callbacks(analysis: Analysis, found: Survey) -> Value:
    foreign, judged = found.foreign.copy(), _progress(analysis).judged
    warn_through(analysis)
    decimal.compute(analysis)
    _require_stock_sql(analysis)
    listeners.of_rows(analysis)
    for mapper in _mappers(analysis):
        _require_configured(analysis, mapper)
    for mapper in _mappers(analysis):
        _judge_mapper(analysis, mapper)
    for column in found.columns.copy():
        _judge_column(analysis, column)
    for each in foreign:
        if is_a(type(each), "TypeDecorator"):
            _judge_type(analysis, each)
        elif classes.is_enum(cls := each if classes.is_class(each) else type(each)):
            _add_data(analysis, attributes.enum_members(analysis, cls))
            judged.add(id(each))
    for each in foreign:
        if id(each) not in judged:
            refuse(analysis, each)
    if found.has_mutable_values:
        _add_data(analysis, _foreign(analysis))
    accept(analysis, data(analysis))
    analysis.store(analysis.error.items, data(analysis))  # An error holds the parameters.
    return NOTHING


@once(lambda target, name: id(target))
def _in_role(analysis: Analysis, target: object, name: str) -> Value:
    _progress(analysis).judged.update(map(id, Survey(enters_objects=False).add(target)))
    return live.constant(analysis, target, name)


def _call(analysis: Analysis, function: object, *arguments: Value) -> Value:
    callee = _in_role(analysis, function, classes.name_of(function))
    return calls.call_with(analysis, callee, *arguments)


def use_dialect(analysis: Analysis, dialect: Any) -> None:
    """Judge an engine's functions for JSON. Do this before `use` meets them."""
    for name, value in (("_json_serializer", data(analysis)), ("_json_deserializer", SCALAR)):
        function = rely_on(analysis, dialect, name)
        _add_data(analysis, _as_callback(analysis, partial(_call, analysis, function, value)))


@once(id)
def _require_configured(analysis: Analysis, mapper: Any) -> None:
    """Configuring runs the application's code, and changes its classes. So that is for home."""
    if rely_on(analysis, mapper.registry, "_new_mappers"):
        name = classes.name_of(mapper.class_)
        analysis.refuse(name, f"uses {name} before its first query", "none is needed")


def _judge_mapper(analysis: Analysis, mapper: Any) -> None:
    cls, own, internal = mapper.class_, instances(analysis, mapper), _internal(analysis)
    for name in ("__new__", "__del__"):
        if not lookup.is_ordinary(analysis, cls) or lookup.find(analysis, cls, name)[1]:
            refuse(analysis, cls)
    _progress(analysis).judged.update(map(id, bases := classes.mro(cls)))
    _call(analysis, mapper._reconstructor, own)
    if not is_own(mapper.version_id_generator):
        _add_data(analysis, _call(analysis, mapper.version_id_generator, SCALAR))
    for target, function in listeners.of_rows(analysis):
        if target in map(id, (*bases, *map(mapper_of, bases), type(mapper))):
            _call(analysis, function, internal, internal, own)
    for name, (validator, options) in mapper.validators.items():
        value = held_by(analysis, mapped := mapper._props[name])
        if getattr(mapped, "uselist", False):
            value = operations.elements(analysis, value)
        removes = [SCALAR] * options["include_removes"]
        assign(analysis, name, _call(analysis, validator, own, SCALAR, value, *removes))
    for name, mapped in list(mapper._props.items()):
        accept(analysis, value := held_by(analysis, mapped))
        for atom in private(analysis, own):
            analysis.write(analysis.field(atom, name), value)
    for name in lookup.declared(analysis, cls):  # A statement may name one in a string.
        if is_a(type(hybrid := classes.find(cls, name)), "hybrid_property"):
            accept(analysis, attributes.get(analysis, only(analysis.constant(cls)), name))
            _progress(analysis).judged.update(
                map(id, (hybrid.fget, hybrid.fset, hybrid.fdel, hybrid.expr))
            )
    special_methods.coerce(analysis, own)
    accept(analysis, own)


@once(id)
def _defaults(analysis: Analysis, column: Any) -> list[Any]:
    names = classes.instance_dict(column)
    analysis.guards.item(names, "type")
    found = (analysis.guards.item(names, name) for name in ("default", "onupdate"))
    return [e for e in found if is_a(type(e), "ColumnDefault") and not e.is_clause_element]


def _judge_column(analysis: Analysis, column: Any) -> None:
    for default in _defaults(analysis, column):
        if not default.is_callable:
            value = _in_role(analysis, default.arg, f"default of {column.key}")
        elif is_own(default.arg):  # It wraps one that takes no context.
            value = _call(analysis, classes.closure_of(default.arg)["fn"].cell_contents)
        else:
            value = _call(analysis, default.arg, _internal(analysis))
        accept(analysis, value)
        for mapper in () if value <= analysis.scalars else _mappers(analysis):
            if (mapped := dict.get(mapper._columntoproperty, column)) is not None:
                assign(analysis, mapped.key, value)


def _judge_type(analysis: Analysis, sql_type: Any) -> None:
    this, names = only(analysis.constant(sql_type)), lookup.overrides(analysis, type(sql_type))
    dialect = only(_sole(analysis, "dialect", None, _DIALECT))
    for name in names:
        if name not in _OF_A_TYPE:
            refuse(analysis, type(sql_type), f".{name}")
        if name == "load_dialect_impl":
            accept(analysis, calls.call_method(analysis, this, name, dialect))
        elif name == "process_result_value":
            loaded = _loaded(analysis, sql_type.impl_instance)
            _add_data(analysis, calls.call_method(analysis, this, name, loaded, dialect))
        elif name in _CONVERSIONS:
            accept(analysis, calls.call_method(analysis, this, name, data(analysis), dialect))
    _progress(analysis).judged.update((id(sql_type), id(type(sql_type))))


@once()
def _require_stock_sql(analysis: Analysis) -> None:
    """An application's own SQL functions, and its own ways to compile SQL, are not judged."""
    if analysis.guards.item(sys.modules, "sqlalchemy.ext.compiler") is not classes.MISSING:
        analysis.refuse("compiles", "uses SQLAlchemy, which may call a function of @compiles")
    functions = vars(sys.modules["sqlalchemy.sql.functions"])["_registry"]
    analysis.guards.size(functions["_default"])
    for each in Survey(enters_objects=False).add(functions):
        refuse(analysis, each)
