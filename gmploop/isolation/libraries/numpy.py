"""numpy's arrays of numbers. An array of objects could hold anything, and means home.

A function that may give a view gives its argument itself, so that a write through a view of a
shared array counts as a write of that array.

numpy imports `random` and `fft` at their first use. Code that needs them stays home until then.
"""

from dataclasses import replace

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.guards import Source
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Atom,
    Constant,
    Own,
    Shared,
    Value,
    join,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import calls, live, lookup, operations, special_methods
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import warn_through
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Effect, Kind, Library, Look, Rule, each, hook

_NUMBERS = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128"""
_IN_PLACE_OPTIONS = ("overwrite_input", "copy")
_ALL_INPUTS = 9
"""More arguments than any function takes by position, so that none counts as an output."""


def _is_array(atom: Atom) -> bool:
    return lookup.kind_of(atom) in (ARRAY, FOREIGN_VIEW)


def _is_foreign(atom: Atom) -> bool:
    """Whether other code holds it, and it may be an array or a buffer, as a channel's item may."""
    kind = lookup.kind_of(atom)
    return kind is not None and kind.read_only and kind.otherwise_plain


def _on_error() -> object:
    return catalogue.locate("numpy._core._ufunc_config:geterrcall")()


def _formatter() -> object:
    return catalogue.locate("numpy._core.printoptions:format_options").get()["formatter"]


def _run_callbacks(call: Call, name: str, source: Source) -> None:
    """Interpret what the application has left in numpy's settings, which a task inherits."""
    analysis = call.analysis
    if found := live.inherited(analysis, name, source, name) - analysis.scalars:
        calls.call_back(analysis, special_methods.look(analysis, found, Look.DEEP), SCALAR)


def _shown(call: Call) -> Value:
    _run_callbacks(call, "numpy's formatter", _formatter)
    for atom in call.first:
        if type(atom) is Shared:
            for dtype in live.follow(call.analysis, atom, Step.ATTRIBUTE, "dtype"):
                name = classes.name_of(dtype.cls or int)
                if name.endswith(("ObjectDType", "VoidDType")):
                    why = f"reads the shared {atom.path.name}, an array that may hold objects"
                    call.analysis.refuse(atom.path.name, why)
    return join(call.analysis.read(atom.items) for atom in call.first if type(atom) is Own)


def _is_numeric(dtype: Value) -> bool:
    names = results.strings(frozenset(atom for atom in dtype if type(atom) is not Constant))
    if names is None:
        return False
    names += [classes.name_of(atom.target) for atom in dtype if type(atom) is Constant]
    return not any(mark in name for name in names for mark in ("O", "object", "void", "V"))


def _inputs(call: Call, value: Value) -> Value:
    """Check what a call converts to arrays. Give the shared data that it may be left holding."""
    analysis, kept = call.analysis, NOTHING
    _run_callbacks(call, "numpy's error handler", _on_error)
    warn_through(analysis)
    seen = special_methods.look(analysis, value, Look.DEEP)
    if columns := [a for a in value if type(a) is Own and a.kind and a.kind.is_open]:
        # An entry's object, such as a column of pandas, becomes an array of what it holds.
        held = join(analysis.read(atom.items) for atom in columns)
        seen = special_methods.look(analysis, (value | held).difference(columns), Look.DEEP)
        kept = frozenset(atom for atom in held if type(atom) is Shared)
    for atom in seen - analysis.scalars:
        cls = atom.cls
        is_object = cls is not None and cls not in (list, tuple) and not lookup.kind_of(atom)
        is_function = calls.is_callable(analysis, atom) and not _is_type(atom)
        if is_object or is_function or (type(atom) is Own and atom.is_dict):
            analysis.refuse(live.label(atom), f"gives numpy {live.label(atom)}, which is no number")
        if type(atom) is Own:
            kept |= frozenset(a for a in analysis.read(atom.items) if type(a) is Shared)
    return kept


def _is_type(atom: Atom) -> bool:
    return type(atom) is Constant and classes.is_class(atom.target)


def _array(call: Call, kept: Value) -> Value:
    return SCALAR | call.analysis.container(kept, "array", ARRAY)


def _function(inputs: int, *, views: bool = False, changes: bool = False) -> Rule:
    """The first `inputs` arguments are read. A later array, or `out`, is written and returned."""

    def run(call: Call) -> Value:
        analysis, arguments = call.analysis, call.arguments
        kept = _inputs(call, arguments.everything())
        written = arguments.get(None, "out") | arguments.unnamed(inputs)
        written |= operations.elements(analysis, arguments.get(None, "out"))
        has_options = len(arguments.positional) > inputs + 2 or arguments.more
        if changes or (not views and (has_options or _has_in_place_option(call))):
            written |= call.first
        written = frozenset(atom for atom in written if _is_array(atom) or _is_foreign(atom))
        operations.add(analysis, written, kept)
        if views:
            written |= frozenset(filter(_is_array, arguments.everything()))
            if any(map(_is_foreign, arguments.everything())):
                written |= analysis.container(kept, "view", FOREIGN_VIEW)
        return written | _array(call, kept)

    return hook(run, effects=Effect.NONE if views else Effect.RELEASES_GIL)


def _has_in_place_option(call: Call) -> bool:
    return any(call.arguments.get(None, name) for name in _IN_PLACE_OPTIONS)


def _convert(call: Call) -> Value:
    """Given the type `object`, numpy keeps the lists that it cannot unpack."""
    has_lists = not all(map(_is_array, call.first - call.analysis.scalars))
    if has_lists and not _is_numeric(call.arguments.get(1, "dtype")):
        call.analysis.refuse(call.name, "may make an array of objects", "name a numeric dtype")
    copies = call.name.endswith(".array") and not call.arguments.get(None, "copy")
    return (_NEW if copies else _VIEW).returns(call)


def _item(call: Call) -> Value:
    _inputs(call, results.rest(call))
    return call.first | _shown(call) | SCALAR


def _assign(call: Call) -> Value:
    """An array of objects, made from None, keeps a list that is assigned to one element."""
    value = results.rest(call)
    kept = _inputs(call, value) | frozenset(a for a in value if a.cls is list)
    operations.add(call.analysis, call.first, kept)
    return call.first


def _data(call: Call) -> Value:
    return call.analysis.plain(_inputs(call, call.arguments.everything()) | _shown(call))


def _shuffle(call: Call) -> Value:
    operations.change(call.analysis, results.rest(call))
    return SCALAR


def _methods(rule: Rule, names: str) -> dict[str, Rule]:
    return {f"__{name}__": rule for name in names.split()}


ARRAY = Kind("an array", shows=_shown)
_UNARY, _BINARY, _NEW = _function(1), _function(2), _function(3)
_VIEW, _IN_PLACE = _function(_ALL_INPUTS, views=True), _function(_ALL_INPUTS, changes=True)
_REDUCTIONS = """sum prod mean std var min max argmin argmax all any cumsum cumprod argsort nonzero
    trace"""
ARRAY.methods = {
    **_methods(_BINARY, classes.OPERATORS + " eq ne lt le gt ge contains neg pos abs invert"),
    **_methods(_BINARY, " ".join(f"r{name}" for name in classes.OPERATORS.split())),
    **_methods(
        hook(_assign), " ".join(f"i{name}" for name in classes.OPERATORS.split()) + " setitem"
    ),
    **_methods(hook(_item), "getitem iter"),
    **_methods(results.INERT, "len bool"),
    **each(_REDUCTIONS + " copy flatten", _UNARY),
    **each("dot take repeat searchsorted", _BINARY),
    "clip": _NEW,
    **each("reshape ravel transpose squeeze swapaxes diagonal", _VIEW),
    "astype": hook(lambda call: (_VIEW if _may_not_copy(call) else _NEW).returns(call)),
    **each("round conj", hook(lambda call: _UNARY.returns(call) | call.first)),
    **each("sort partition", _IN_PLACE),
    "fill": hook(_assign),
    **each("tolist item", hook(_data)),
    "tobytes": CONVERTS,
}
ARRAY.attributes = {
    **each("shape size ndim nbytes itemsize", results.scalar),
    **each("T mT real imag flat", _item),
    "dtype": lambda call: _shown(call) | SCALAR,
}
FOREIGN_VIEW = replace(ARRAY, name="a view of data that other code holds too", read_only=True)


def _may_not_copy(call: Call) -> bool:
    return bool(call.arguments.get(5, "copy"))


GENERATOR = Kind(
    "a random generator of numpy",
    methods={
        **each(
            "integers uniform normal exponential poisson binomial beta gamma"
            " lognormal multivariate_normal choice permutation bytes rand randn randint",
            _function(4),
        ),
        **each("random standard_normal", _function(3)),
        "shuffle": hook(_shuffle),
    },
)
ERROR_STATE = Kind("numpy's error state", methods=context(results.scalar))
_OF_ONE = """abs absolute fabs negative positive sign sqrt cbrt square reciprocal exp exp2 expm1 log
    log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor
    ceil trunc rint isnan isinf isfinite logical_not invert deg2rad rad2deg radians degrees
    conjugate angle amin amax ptp median average nansum nanmean nanstd nanvar nanmin nanmax
    nanmedian sort unique count_nonzero flatnonzero argwhere concatenate stack vstack hstack dstack
    column_stack
    copy zeros_like ones_like empty_like triu tril linalg.norm linalg.inv linalg.pinv linalg.det
    linalg.slogdet linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.svd linalg.qr
    linalg.cholesky linalg.matrix_rank"""
_OF_TWO = """add subtract multiply divide true_divide floor_divide mod remainder fmod power maximum
    minimum fmax fmin hypot arctan2 logaddexp gcd lcm equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift
    right_shift dot vdot inner outer matmul tensordot kron cross convolve correlate allclose isclose
    array_equal isin intersect1d union1d setdiff1d searchsorted digitize percentile quantile
    nanpercentile argpartition partition take repeat tile roll append delete pad cov corrcoef
    bincount gradient trapezoid polyval full_like linalg.solve linalg.lstsq"""
_OF_THREE = "where clip interp polyfit insert zeros ones empty full eye identity arange indices"
_VIEWS = """reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip fliplr flipud rot90
    diag diagonal real imag split array_split hsplit vsplit broadcast_to atleast_1d atleast_2d
    meshgrid diff histogram einsum linalg.matrix_power"""
_TRANSFORMS = "fft ifft rfft irfft fft2 ifft2 fftn ifftn fftfreq rfftfreq fftshift ifftshift"


def _named(names: str, rule: Rule) -> dict[str, Rule]:
    return {":".join(f"numpy.{name}".rsplit(".", 1)): rule for name in names.split()}


def _view_or_output(call: Call) -> Value:
    operations.change(call.analysis, call.arguments.get(2, "out"))
    return _VIEW.returns(call)


LIBRARY = Library(
    packages=("numpy",),
    read_against="numpy 2.1 to 2.6",
    functions={
        **_named(f"{_OF_ONE} {_REDUCTIONS}", _UNARY),
        **_named(_OF_TWO, _BINARY),
        **_named(_OF_THREE, _NEW),
        **_named("linspace logspace geomspace", _function(_ALL_INPUTS)),
        **_named(f"{_VIEWS} {_NUMBERS}", _VIEW),
        **_named("round around", hook(_view_or_output)),
        **_named("array asarray asanyarray ascontiguousarray frombuffer", hook(_convert)),
        **_named("copyto fill_diagonal put", _IN_PLACE),
        **each(_TRANSFORMS, _UNARY, "numpy.fft"),
        **each("default_rng RandomState", Rule(GENERATOR, effects=Effect.VARIES), "numpy.random"),
        "numpy:errstate": Rule(ERROR_STATE),
    },
    instances=each(f"ndarray {_NUMBERS}", ARRAY, "numpy"),
)
