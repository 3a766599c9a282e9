"""Jinja's environments and templates. Its caches lock themselves."""

from typing import Any

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Native,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import calls, escapes, live, lookup, operations
from gmploop.isolation.libraries import jinja2_loading as loading
from gmploop.isolation.libraries import jinja2_runtime as runtime
from gmploop.isolation.libraries import jinja2_setup as setup
from gmploop.isolation.rules import Call, Kind, Library, each, hook


def _targets(value: Value, kind: Kind) -> list[Any]:
    """The live objects of this kind in a value."""
    return [a.target for a in sorted(value) if type(a) is Constant and lookup.kind_of(a) is kind]


def _setting(call: Call) -> Value:
    analysis, owners = call.analysis, results.targets(call.first)
    return join(_part(analysis, loading.setting(analysis, o, call.name), call.name) for o in owners)


def _part(analysis: Analysis, part: object, name: str) -> Value:
    """An environment's dictionary is fixed at start-up, unless a function could change it."""
    value = live.constant(analysis, part, name)
    if type(part) is dict and setup.is_final(analysis) and not setup.has_a_name(part):
        analysis.setup |= value
    return value


def _rely_on_environment(analysis: Analysis, environment: Any) -> None:
    with analysis.reading_setup(setup.is_final(analysis)):
        analysis.reads("a Jinja environment", "renders a template, whose environment is shared")
    loading.require_stock(analysis, environment)
    autoescape = loading.setting(analysis, environment, "autoescape")
    escaping = calls.call_with(analysis, live.constant(analysis, autoescape, "autoescape"), SCALAR)
    operations.truth(analysis, escaping)


@once(lambda environment, name: (id(environment), name))
def _load(analysis: Analysis, environment: Any, name: str) -> Value:
    _rely_on_environment(analysis, environment)
    return live.constant(analysis, loading.load(analysis, environment, name), name)


def _require_strings(call: Call, value: Value, what: str) -> list[str]:
    strings = results.strings(value)
    if strings is None:
        why, fix = f"renders a template whose {what} is computed", f"write the {what} out"
        call.analysis.refuse(call.name, why, fix)
    return strings


def get_template(call: Call, environments: Value, name: Value) -> Value:
    templates = frozenset(atom for atom in name if lookup.kind_of(atom) is TEMPLATE)
    names = _require_strings(call, name - templates, "name")
    found = (_load(call.analysis, e, n) for e in _targets(environments, ENVIRONMENT) for n in names)
    return templates.union(*found)


def _get_template(call: Call) -> Value:
    if call.arguments.get(3, "globals"):
        call.analysis.refuse(call.name, "adds globals to a template that all tasks share")
    return get_template(call, call.first, call.arguments.get(1))


def _compile(call: Call, environment: Any, source: Value) -> Value:
    analysis, sources = call.analysis, _require_strings(call, source, "source")
    _rely_on_environment(analysis, environment)
    templates = [loading.compile_apart(analysis, environment, each) for each in sources]
    return join(live.constant(analysis, each, "a template") for each in templates)


def _from_string(call: Call) -> Value:
    source = call.arguments.get(1, "source")
    if results.rest(call) != source:
        call.analysis.refuse(call.name, "compiles a template with options")
    return join(_compile(call, each, source) for each in _targets(call.first, ENVIRONMENT))


def _new_template(call: Call) -> Value:
    """Neither of the two options that are followed changes what a template can reach."""
    others = call.arguments.keywords.keys() - {"source", "autoescape"}
    if others or call.arguments.unnamed(1) or call.arguments.named:
        call.analysis.refuse(call.name, "compiles a template with options")
    escaping = results.invoke(call, call.arguments.get(None, "autoescape"), SCALAR)
    operations.truth(call.analysis, escaping)
    source = call.arguments.get(0, "source")
    return join(_compile(call, e, source) for e in loading.default_environments(call.analysis))


def _context(analysis: Analysis, template: Any, layers: Value, tag: str = "") -> Value:
    environment = loading.setting(analysis, template, "environment")
    _rely_on_environment(analysis, environment)
    inherited = loading.setting(analysis, template, "globals")
    mappings = classes.instance_dict(inherited).get("maps", [inherited])
    analysis.accesses.note_reads(analysis, list(map(id, mappings)))  # Jinja copies them whole.
    shared = join(_part(analysis, each, "the template's globals") for each in mappings)
    owner = live.constant(analysis, environment, "the environment")
    context = runtime.new_context(analysis, owner, layers | shared, tag)
    results.keep(Call(analysis, Arguments((context,)), "globals"), "globals", shared)
    return context


def _run(analysis: Analysis, template: Any, context: Value) -> None:
    """Any block may be reached through `super` or `self`, so all of them are run."""
    analysis.guards.contents(loading.setting(analysis, template, "blocks"))
    for function in (
        loading.setting(analysis, template, "root_render_func"),
        *template.blocks.values(),
    ):
        calls.call_with(analysis, live.constant(analysis, function, "a template"), context)


def render(analysis: Analysis, templates: Value, layers: Value, tag: str = "") -> Value:
    """Render with these mappings of variables, and give the contexts."""
    contexts = NOTHING
    for template in _targets(templates, TEMPLATE):
        context = _context(analysis, template, layers, f"{tag} {id(template)}")
        _run(analysis, template, context)
        contexts |= context
    return contexts


def _layers(call: Call) -> Value:
    return call.arguments.unnamed(1) | runtime.variables(call.analysis, call.arguments)


def _render(call: Call) -> Value:
    render(call.analysis, call.first, _layers(call))
    return SCALAR


def _generate(call: Call) -> Value:
    return call.analysis.container(_render(call), "output", kinds.GENERATOR)


def _new_context(call: Call) -> Value:
    templates = _targets(call.first, TEMPLATE)
    return join(_context(call.analysis, each, results.rest(call)) for each in templates)


def _root(call: Call) -> Value:
    for template in _targets(call.first, TEMPLATE):
        _run(call.analysis, template, results.rest(call))
    return call.analysis.container(SCALAR, "output", kinds.GENERATOR)


def _module(call: Call) -> Value:
    contexts = render(call.analysis, call.first, results.rest(call), "module")
    return runtime.kept_in(call.analysis, contexts, "variables")


def _cached_module(call: Call) -> Value:
    """Jinja keeps this module for every rendering, with whatever its top level has assigned."""
    analysis = call.analysis
    # Beside its own globals, it sees those that only the importing template has.
    contexts = render(
        analysis, call.first, runtime.kept_in(analysis, results.rest(call), "globals")
    )
    module = runtime.kept_in(analysis, contexts, "variables")
    for context in contexts:
        assert type(context) is Own
        analysis.write(analysis.field(context, "<cached>"), SCALAR)
    for variables in module:
        assert type(variables) is Own
        for atom in analysis.all_fields(variables) - analysis.scalars:
            is_module = type(atom) is Own and "<module>" in atom.fields
            if not (
                type(atom) is Native or is_module or escapes.is_immutable(analysis, only(atom))
            ):
                why = "imports a template that keeps a mutable object between renderings"
                analysis.refuse("an imported template", why, "set it inside a macro")
        analysis.field(variables, "<module>")
    return module


def _undefined(call: Call) -> Value:
    found = _setting(call)
    for atom in found:
        name = live.label(atom)
        if name.removeprefix("jinja2.runtime.") not in runtime.UNDEFINED.split():
            call.analysis.refuse(name, f"renders with the application's {name}")
    return found


def _get(call: Call) -> Value:
    value, key = call.arguments.get(1), call.arguments.get(2)
    return runtime.subscript(call.analysis, value, key, as_item=call.name == "getitem")


ENVIRONMENT = Kind(
    "a Jinja environment",
    methods={
        **each("get_template get_or_select_template", hook(_get_template)),
        **each("getattr getitem", hook(_get)),
        "from_string": hook(_from_string),
        "concat": results.CONVERTS,
    },
    attributes={
        **each("filters tests globals finalize autoescape is_async", _setting),
        "undefined": _undefined,
    },
    by_identity=True,
)
TEMPLATE = Kind(
    "a template",
    methods={
        "render": hook(_render),
        "render_async": hook(_render, awaitable=True),
        **each("generate generate_async", hook(_generate)),
        "<root>": hook(_root),
        "new_context": hook(_new_context),
        "make_module": hook(_module),
        "make_module_async": hook(_module, awaitable=True),
        "_get_default_module": hook(_cached_module),
        "_get_default_module_async": hook(_cached_module, awaitable=True),
    },
    attributes={
        **each("name filename blocks", results.scalar),
        "environment": _setting,
        "root_render_func": lambda call: join(
            call.analysis.method(a, "<root>") for a in call.first
        ),
    },
    by_identity=True,
)

LIBRARY = Library(
    packages=("jinja2",),
    read_against=runtime.READ_AGAINST,
    functions={
        "jinja2.environment:Template": hook(_new_template),
        "jinja2.utils:select_autoescape.<locals>.autoescape": results.INERT,
    },
    instances={
        "jinja2.environment:Environment": ENVIRONMENT,
        "jinja2.environment:Template": TEMPLATE,
    },
)
