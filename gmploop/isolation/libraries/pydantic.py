"""pydantic 2. Its compiled validators keep no state, but they call the application's code."""

import sys
from typing import Any

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Constant,
    Own,
    Shared,
    Value,
    join,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import assignments, attributes, calls, live, lookup, operations
from gmploop.isolation.interpret.attributes import field_values
from gmploop.isolation.libraries import serialising
from gmploop.isolation.libraries.pydantic_schemas import Validation, schema_of, serialise
from gmploop.isolation.libraries.system import PATH
from gmploop.isolation.results import PURE
from gmploop.isolation.rules import Call, Kind, Library, Result, Rule, each, hook, qualified

# pydantic imports this name at its first use, but the analysis must find it in an `except` clause
# that has never run. Importing it now runs only pydantic, and gives the same class.
getattr(sys.modules.get("pydantic"), "ValidationError", None)


def _owners(call: Call) -> list[Any]:
    """The classes or adapters that a method is called on, or on whose instances it is."""
    owners = []
    for atom in sorted(call.first - call.analysis.scalars):
        owners.append(atom.target if type(atom) is Constant else atom.cls)
        if owners[-1] is None:
            call.analysis.refuse(call.name, f"calls {call.name} on a model that is not known")
    return owners


def _validate(call: Call, value: Value, options: Arguments, into: Value = NOTHING) -> Value:
    validation = Validation(call.analysis, options, into)
    return join(validation.validate(schema_of(call.analysis, o), value) for o in _owners(call))


def _from_object(call: Call) -> Value:
    value = call.arguments.get(1, "obj") | call.arguments.get(None, "object")
    return _validate(call, value, call.arguments)


def _from_json(call: Call) -> Value:
    text = call.arguments.get(1, "json_data") | call.arguments.get(None, "data")
    return _validate(call, text | call.analysis.plain(), call.arguments)


def _fill(call: Call, values: Value) -> Value:
    operations.change(call.analysis, call.first)
    given = call.analysis.dictionary(SCALAR, values | SCALAR, "keywords of a model")
    _validate(call, given, Arguments(), call.first)
    return SCALAR


def _initialise(call: Call) -> Value:
    return _fill(call, results.rest(call))


def _set_attribute(call: Call) -> Value:
    for cls in _owners(call):
        if classes.find(cls, "model_config").get("validate_assignment"):
            _fill(call, call.arguments.get(2) | field_values(call.analysis, call.first))
    return catalogue.plain_methods["__setattr__"].returns(call)


def _get_attribute(call: Call) -> Value:
    """Extra fields and private attributes live in dictionaries of their own."""
    analysis, name, found = call.analysis, call.arguments.get(1), NOTHING
    names = results.strings(name)
    for atom in call.first:
        fields = classes.find(atom.cls, "__pydantic_fields__") if type(atom) is Shared else None
        if fields is not None and not (names and set(names) <= set(fields)):
            for slot in ("__pydantic_extra__", "__pydantic_private__"):
                found |= operations.get_item(analysis, attributes.field(analysis, atom, slot), name)
    return found


def _set_private_attributes(call: Call) -> Value:
    analysis = call.analysis
    for cls in _owners(call):
        for name, private in classes.find(cls, "__private_attributes__").items():
            if classes.find(type(private.default), "__get__") is not classes.MISSING:
                analysis.refuse(name, f"makes a model whose {name} is a descriptor")
            if private.default_factory is None:
                value = serialising.default(analysis, private.default, name)
            else:
                factory = live.constant(analysis, private.default_factory, name)
                earlier = analysis.dictionary(SCALAR, field_values(analysis, call.first))
                takes_data = getattr(private, "default_factory_takes_validated_data", False)
                value = calls.call_with(analysis, factory, *[earlier] * takes_data)
            assignments.put(analysis, call.first, name, value, hooks=False)
    return SCALAR


def _post_initialise(call: Call) -> Value:
    _set_private_attributes(call)
    original = results.closed_over(call, "original_model_post_init")
    return calls.call(call.analysis, original, call.arguments)


def _shown(call: Call) -> Value:
    """The fields, and the computed ones, which `repr` and the serialiser run."""
    computed = [
        n for cls in _owners(call) for n in classes.find(cls, "__pydantic_computed_fields__")
    ]
    found = join(attributes.get(call.analysis, call.first, name) for name in computed)
    return found | field_values(call.analysis, call.first)


def _items(call: Call) -> Value:
    return call.analysis.record(SCALAR, field_values(call.analysis, call.first))


def _copy(call: Call) -> Value:
    analysis = call.analysis
    held = field_values(analysis, call.first) | operations.contents(analysis, results.rest(call))
    if call.arguments.get(None, "deep"):
        serialising.walk(analysis, held)
    made = calls.allocate(analysis, Arguments((lookup.type_of(analysis, call.first),)))
    assignments.put(analysis, made, "*", held, hooks=False)
    return made


def _construct(call: Call) -> Value:
    """`model_construct` runs only default factories and `model_post_init`, as validation does."""
    analysis, values = call.analysis, results.rest(call)
    made = _validate(call, analysis.dictionary(SCALAR, SCALAR), Arguments())
    assignments.put(analysis, made, "*", values, hooks=False)
    return made


def _dumping(returns: Result) -> Rule:
    def dump(call: Call) -> Value:
        analysis, arguments = call.analysis, call.arguments
        adapters = results.targets(call.first)
        value = arguments.get(1, "instance") if adapters else call.first
        schemas = [schema_of(analysis, adapter) for adapter in adapters]
        call.seen = serialise(analysis, value, arguments, *schemas)
        return returns(call)

    return hook(dump)


def _is_taken_apart(atom: Atom) -> bool:
    cls = atom.cls
    if cls is None:
        return type(atom) is Own and bool(atom.shape or atom.is_dict)
    is_dataclass = classes.find(cls, "__dataclass_fields__") is not classes.MISSING
    is_model = classes.inherits(cls, catalogue.locate("pydantic.main:BaseModel"))
    return cls in classes.CONTAINERS or is_dataclass or is_model


def _as_builtins(call: Call) -> Value:
    """A dump is new containers, around the objects that pydantic does not take apart."""
    kept = frozenset(atom for atom in call.seen if not _is_taken_apart(atom))
    return kept | call.analysis.plain(kept, "builtins")


def _wrap_url(call: Call) -> Value:
    for atom in results.closed_over(call, "source"):
        if type(atom) is not Constant or not catalogue.is_scalar(atom.target):
            call.analysis.refuse(live.label(atom), "validates the application's own type of URL")
    return SCALAR


def _errors(call: Call) -> Value:
    """A `ValidationError` lists its inputs, and the exceptions that validators raised."""
    return call.analysis.plain(
        call.analysis.read(call.analysis.error.items) | call.analysis.caught()
    )


def _pass_on(call: Call) -> Value:
    return results.invoke(call, call.arguments.get(1), call.first) | call.first


_TO_PYTHON, _TO_JSON = _dumping(_as_builtins), _dumping(results.scalar)
_INITIALISES = hook(_initialise)
_CHECKS = Rule(results.first)
_OF_THE_CLASS = {
    **each("model_validate model_validate_strings parse_obj", hook(_from_object)),
    "model_validate_json": hook(_from_json),
    "model_construct": hook(_construct),
}
MODEL = Kind(
    "a pydantic model",
    methods={
        "__init__": _INITIALISES,
        "__setattr__": hook(_set_attribute),
        "__getattr__": hook(_get_attribute, tiny=True),
        "__iter__": hook(_items),
        **each("__getitem__ __setitem__", serialising.ABSENT),
        "model_post_init": results.INERT,
        **each("model_dump dict", _TO_PYTHON),
        **each("model_dump_json json", _TO_JSON),
        "model_copy": hook(_copy),
    },
    attributes={
        "model_fields_set": lambda call: (
            field_values(call.analysis, call.first) | results.fresh(call)
        ),
        "model_extra": lambda call: attributes.get(call.analysis, call.first, "__dict__"),
    },
    shows=_shown,
)
ADAPTER = Kind(
    "a type adapter",
    methods={
        **each("validate_python validate_strings", hook(_from_object)),
        "validate_json": hook(_from_json),
        "dump_python": _TO_PYTHON,
        "dump_json": _TO_JSON,
    },
    by_identity=True,
)
_CONSTRAINTS = """greater_than_validator greater_than_or_equal_validator less_than_validator
    less_than_or_equal_validator multiple_of_validator min_length_validator max_length_validator
    max_digits_validator decimal_places_validator forbid_inf_nan_check"""
_CONVERSIONS = """pattern_either_validator pattern_str_validator pattern_bytes_validator
    ip_v4_address_validator ip_v6_address_validator ip_v4_network_validator
    ip_v6_network_validator validate_str_is_valid_iana_tz"""
_URLS = "AnyUrl AnyHttpUrl HttpUrl WebsocketUrl PostgresDsn RedisDsn AmqpDsn MySQLDsn MongoDsn"
_CONSTRUCTION = "pydantic._internal._model_construction"

LIBRARY = Library(
    packages=("pydantic", "pydantic_core"),
    read_against="pydantic 2.10 to 2.14",
    functions={
        **{f"pydantic.main:BaseModel.{name}": rule for name, rule in _OF_THE_CLASS.items()},
        "pydantic.main:BaseModel.model_post_init": results.INERT,
        "pydantic._internal._dataclasses:complete_dataclass.<locals>.__init__": _INITIALISES,
        f"{_CONSTRUCTION}:init_private_attributes": hook(_set_private_attributes),
        f"{_CONSTRUCTION}:ModelMetaclass.__new__.<locals>.wrapped_model_post_init": hook(
            _post_initialise
        ),
        f"{_CONSTRUCTION}:make_hash_func.<locals>.hash_func": results.INERT,
        **each(_CONSTRAINTS, _CHECKS, "pydantic._internal._validators"),
        **each(_CONVERSIONS, PURE, "pydantic._internal._validators"),
        "pydantic._internal._validators:sequence_validator": hook(_pass_on),
        "pydantic._internal._generate_schema:GenerateSchema._path_schema.<locals>.path_validator": (
            Rule(PATH)
        ),
        "pydantic._internal._std_types_schema:path_schema_prepare_pydantic_annotations"
        ".<locals>.path_validator": Rule(PATH),
        "pydantic.networks:_BaseUrl.__get_pydantic_core_schema__.<locals>.wrap_val": hook(
            _wrap_url
        ),
        "pydantic.networks:EmailStr._validate": PURE.but(calls_back=False),
    },
    instances={"pydantic.type_adapter:TypeAdapter": ADAPTER},
    scalars=(
        *qualified(_URLS, "pydantic.networks"),
        *qualified("SecretStr SecretBytes", "pydantic.types"),
        "pydantic_core:PydanticUndefinedType",
    ),
    bases=each("pydantic.main:BaseModel pydantic.root_model:RootModel", MODEL),
    plain_methods={"errors": hook(_errors), "error_count": results.INERT},
    metaclasses=(f"{_CONSTRUCTION}:ModelMetaclass",),
    analysed=qualified(
        "make_generic_v1_field_validator.<locals>.wrapper1"
        " make_generic_v1_field_validator.<locals>.wrapper2"
        " make_v1_generic_root_validator.<locals>._wrapper1",
        "pydantic._internal._decorators_v1",
    ),
)
