"""The parts of the standard library that only compute."""

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import SCALAR, Own, Value, only
from gmploop.isolation.interpret import (
    attributes,
    calls,
    lookup,
    operations,
    patches,
    special_methods,
    writes,
)
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.codecs import coding
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.settings import DIGITS, LOCAL_TIME, Setting
from gmploop.isolation.results import CONVERTS, FRESH, INERT, PURE, SPLITS
from gmploop.isolation.rules import (
    Call,
    Effect,
    Kind,
    Look,
    Refusal,
    Rule,
    each,
    hook,
    qualified,
)

_OF_FILES_AND_HASHES = ("fileno", "seek", "tell", "getbuffer", "readinto", "digest", "new")
_MIXES = Rule(results.mixed)
_OR_DEFAULT = CONVERTS.but(returns=results.scalar_or_default)
_HEAVY = CONVERTS.but(effects=Effect.RELEASES_GIL)
_VARIES = PURE.but(effects=Effect.VARIES)
_NOW = LOCAL_TIME.under(PURE.but(effects=Effect.VARIES | Effect.READS_CLOCK))


def forbid_imitations(call: Call) -> None:
    """Refuse the application's own kinds of file and hash, whose methods no `Look` runs."""
    for cls in filter(None, (atom.cls for atom in sorted(call.seen))):
        for name in _OF_FILES_AND_HASHES if catalogue.is_application_class(cls) else ():
            if lookup.find(call.analysis, cls, name)[1]:
                why = f"gives {call.name} an object whose {name} is not followed"
                call.analysis.refuse(call.name, why, "pass one of the standard library's")


def _parsed(call: Call) -> Value:
    """New data, which also holds what any hooks gave."""
    has_hooks = results.rest(call) - call.analysis.scalars
    return results.mixed(call) if has_hooks else results.fresh(call)


def dumped(call: Call) -> Value:
    """Text made by `json.dumps`, which may be given a subclass of the encoder."""
    _SEPARATORS.read(call.analysis)
    analysis = call.analysis
    if attributes.defined(analysis, catalogue.locate("json:JSONEncoder"), "default", None):
        analysis.refuse("JSONEncoder.default", "relies on a monkeypatched JSONEncoder.default")
    encoder = results.invoke(call, call.arguments.get(None, "cls") & _callables(call))
    for name in ("encode", "iterencode"):
        calls.call_method(analysis, encoder, name, call.arguments.get(0, "obj"))
    return SCALAR


def _callables(call: Call) -> Value:
    return frozenset(a for a in call.arguments.by_name() if calls.is_callable(call.analysis, a))


def _encode(call: Call) -> Value:
    analysis, made = call.analysis, call.analysis.own("defaults").items
    seen = special_methods.look(analysis, results.rest(call) | analysis.read(made), Look.DEEP)
    default = attributes.get(analysis, call.first, "default", True)
    for atom in call.first:
        if type(atom) is Own:  # An existing encoder has it as an attribute.
            default |= analysis.read(analysis.field(atom, "<default>"))
    analysis.store(made, results.invoke(call, default, seen))
    return SCALAR


def _make_encoder(call: Call) -> Value:
    results.keep(call, "default", call.arguments.get(None, "default"))
    return SCALAR


def _new_encoder(call: Call) -> Value:
    made = call.analysis.own("encoder", cls=call.target)
    _make_encoder(Call(call.analysis, call.arguments.after(only(made)), call.name))
    return only(made)


def _rows(call: Call) -> Value:
    """Rows hold text, and perhaps the field names and defaults, but not the file."""
    return call.analysis.plain(special_methods.look(call.analysis, results.rest(call), Look.DEEP))


def _choice(call: Call) -> Value:
    return operations.elements(call.analysis, call.arguments.get(1, "seq"))


def _product(call: Call) -> Value:
    start = call.arguments.get(None, "start") - call.analysis.scalars
    return results.mixed(call) if start else results.computed(call)


def _choices(call: Call) -> Value:
    return call.analysis.container(
        operations.elements(call.analysis, call.arguments.get(1, "population"))
    )


def _typical(call: Call) -> Value:
    """An element, or a number computed from them."""
    items = operations.elements(call.analysis, call.arguments.get(0, "data"))
    return items | results.computed(call)


def _exception(call: Call) -> Value:
    error = call.analysis.caught()
    if call.name.endswith("exception"):
        return error
    return call.analysis.record(lookup.type_of(call.analysis, error), error, SCALAR)


def _formatted_error(call: Call) -> Value:
    special_methods.look(call.analysis, call.analysis.caught(), Look.TEXT)
    return results.fresh(call)


def _stream_of_bytes(name: str, methods: str) -> Kind:
    return Kind(
        name,
        methods={**each(methods, _HEAVY), "copy": hook(results.first)},
        attributes=each("digest_size block_size name eof unused_data", results.scalar),
    )


HASH = _stream_of_bytes("a hash", "update digest hexdigest")
_NEW_HASH = Rule(HASH, effects=Effect.RELEASES_GIL).after(forbid_imitations)
COMPRESSOR = _stream_of_bytes("a compressor", "compress decompress flush")
BUFFER = Kind(
    "an in-memory file",
    methods={
        **context(results.first),
        **each("read read1 readline getvalue getbuffer seek tell truncate flush close", CONVERTS),
        **each("write __iter__ __next__", CONVERTS),
        "writelines": PURE,
        "readlines": FRESH,
    },
    attributes={"closed": results.scalar},
    settable=frozenset({"name"}),
)
_DRAWS = """random uniform randint randrange getrandbits randbytes gauss normalvariate expovariate
    triangular betavariate gammavariate lognormvariate paretovariate vonmisesvariate
    weibullvariate binomialvariate seed getstate setstate"""
RANDOM = Kind(
    "a random generator",
    methods={
        **each(_DRAWS, CONVERTS),
        "choice": PURE.but(returns=_choice),
        **each("choices sample", PURE.but(returns=_choices)),
        "shuffle": PURE.but(mutates=(1, "x")),
    },
)
SYSTEM_RANDOM = Kind(
    "a SystemRandom",
    {name: rule.but(effects=Effect.VARIES) for name, rule in RANDOM.methods.items()},
    threadsafe=True,
)
ENCODER = Kind(
    "a JSON encoder",
    methods={
        "__init__": hook(_make_encoder),
        "default": INERT,
        **each("encode iterencode", hook(_encode)),
    },
)
NORMAL = Kind(
    "a normal distribution",
    attributes=each("mean median mode stdev variance", results.scalar),
    threadsafe=True,
)
"""Its `samples` is left out, since it draws from the generator that all tasks share."""
NORMAL.methods = {
    **each("pdf cdf inv_cdf overlap zscore", CONVERTS),
    **each("__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__", Rule(NORMAL)),
    "quantiles": SPLITS,
}
_SEPARATORS = Setting("the separators of JSON", "item_separator key_separator")
_ENTITIES = Setting("the entities of HTML", "html5")
_URL = Setting("the schemes of URLs", "uses_relative uses_netloc uses_params").under(PURE)
_CSV = Setting("the settings of csv", "field_size_limit register_dialect unregister_dialect")
CSV_WRITER = Kind("a CSV writer", methods=each("writerow writerows writeheader", PURE))


def _count_on(call: Call) -> Value:
    writes.note(call.analysis, "<count>", "count", "advances a shared itertools.count")
    return SCALAR


def _draws_shared(rule: Rule) -> Rule:
    """The rule for a method of an existing generator, such as the one behind `random.choice`."""

    def draw(call: Call) -> Value:
        why = f"calls {call.name}, which draws from a generator that all tasks share"
        fix = "use a random.Random() of its own, or secrets"
        writes.note(call.analysis, "<random>", call.name, why, fix)
        with call.analysis.accesses.at_once():
            return rule.returns(call)

    return rule.but(returns=draw, effects=Effect.VARIES)


_SHARED_RANDOM = Kind(
    "a shared random generator", {name: _draws_shared(r) for name, r in RANDOM.methods.items()}
)
_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees erf erfc exp
    exp2 expm1 fabs floor fma fmod frexp gamma gcd hypot isclose isfinite isinf isnan isqrt lcm
    ldexp lgamma log log10 log1p log2 modf nextafter pow radians remainder sin sinh sqrt tan tanh
    trunc ulp"""
_STATISTICS = """mean fmean geometric_mean harmonic_mean stdev pstdev variance pvariance correlation
    covariance linear_regression median_grouped"""
_QUANTILES = Rule(lambda call: call.analysis.container(_typical(call)))
_HASHES = """md5 sha1 sha224 sha256 sha384 sha512 sha3_224 sha3_256 sha3_384 sha3_512 shake_128
    shake_256 blake2b blake2s new"""

LIBRARY = standard_table(
    packages=("typing_extensions",),
    functions=patches.watched({
        **each(_MATH, Rule(results.computed, calls_back=False, tiny=True), "math"),
        **each("comb factorial perm dist fsum sumprod", Rule(results.computed), "math"),
        "math:prod": Rule(_product),
        **each("""sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan phase polar rect
            isclose isfinite isinf isnan""", CONVERTS, "cmath"),
        **each(_STATISTICS, Rule(results.computed), "statistics"),
        **each("median median_low median_high mode", Rule(_typical), "statistics"),
        **each("quantiles multimode", _QUANTILES, "statistics"),
        **each("NormalDist NormalDist.from_samples", Rule(NORMAL), "statistics"),
        "json:dumps": DIGITS.under(Rule(dumped)),
        "json:dump": Rule(dumped, mutates=(1, "fp")),
        **each("loads load", DIGITS.under(Rule(_parsed)), "json"),
        "json:JSONEncoder": hook(_new_encoder),
        **each("loads load", Rule(_parsed), "tomllib"),
        "ast:literal_eval": FRESH,
        **each("compile search match fullmatch prefixmatch sub subn escape", PURE, "re"),
        **each("findall finditer split", SPLITS, "re"),
        **each(_HASHES, _HEAVY.but(returns=HASH), "hashlib"),
        **each("pbkdf2_hmac scrypt", _HEAVY, "hashlib"),
        "hashlib:file_digest": _NEW_HASH,
        **each("new HMAC", _NEW_HASH, "hmac"),
        **each("digest compare_digest", PURE.after(forbid_imitations), "hmac"),
        **each("compress decompress crc32 adler32", _HEAVY, "zlib"),
        **each("compressobj decompressobj", _HEAVY.but(returns=COMPRESSOR), "zlib"),
        **each("compress decompress", _HEAVY, "gzip"),
        **each("compress decompress", _HEAVY, "bz2"),
        **each("compress decompress", _HEAVY, "lzma"),
        **each("BZ2Compressor BZ2Decompressor", _HEAVY.but(returns=COMPRESSOR), "bz2"),
        **each("LZMACompressor LZMADecompressor", Rule(COMPRESSOR), "lzma"),
        **each("compress decompress", _HEAVY, "compression.zstd"),
        **each(
            "b64encode b64decode urlsafe_b64encode urlsafe_b64decode standard_b64encode"
            " standard_b64decode b32encode b32decode b16encode b16decode b85encode b85decode"
            " a85encode a85decode encodebytes decodebytes b32hexencode b32hexdecode",
            CONVERTS,
            "base64",
        ),
        **each("hexlify unhexlify crc32 b2a_base64 a2b_base64", CONVERTS, "binascii"),
        **each("b2a_hex a2b_hex crc_hqx", CONVERTS, "binascii"),
        **each("encode decode", coding(CONVERTS), "codecs"),
        **each("pack unpack unpack_from iter_unpack calcsize", CONVERTS, "struct"),
        "struct:pack_into": CONVERTS.but(mutates=(1,)),
        "array:array": FRESH,
        **each("BytesIO StringIO", CONVERTS.but(returns=BUFFER), "io"),
        **each("reader DictReader", _CSV.under(Rule(_rows)), "csv"),
        **each("writer DictWriter", _CSV.under(Rule(CSV_WRITER, mutates=(0, "f"))), "csv"),
        "html:escape": CONVERTS,
        "html:unescape": _ENTITIES.under(CONVERTS),
        **each("dedent indent fill shorten", PURE, "textwrap"),
        "textwrap:wrap": FRESH,
        "string:capwords": CONVERTS,
        "string:Template": CONVERTS.but(returns=results.fresh),
        **each("normalize category lookup combining east_asian_width", CONVERTS, "unicodedata"),
        **each("name digit numeric", _OR_DEFAULT, "unicodedata"),
        **each("get_close_matches SequenceMatcher", _MIXES, "difflib"),
        **each("unified_diff context_diff ndiff", _MIXES, "difflib"),
        **each("fnmatch fnmatchcase", CONVERTS, "fnmatch"),
        **each("split join quote", FRESH, "shlex"),
        **each("rgb_to_hsv hsv_to_rgb rgb_to_hls hls_to_rgb", CONVERTS, "colorsys"),
        **each("isleap monthrange weekday timegm", CONVERTS, "calendar"),
        **each("ip_address ip_network ip_interface", CONVERTS, "ipaddress"),
        **each("formatdate format_datetime parsedate_to_datetime", _NOW, "email.utils"),
        **each("parseaddr formataddr", PURE, "email.utils"),
        **each("urljoin urlparse urlsplit urlunparse urlunsplit urldefrag", _URL, "urllib.parse"),
        **each("quote quote_plus", coding(PURE, 2), "urllib.parse"),
        **each("unquote unquote_plus", coding(PURE, 1, "replace"), "urllib.parse"),
        "urllib.parse:urlencode": coding(PURE, 3),
        **each("parse_qs parse_qsl", coding(FRESH, 3, "replace"), "urllib.parse"),
        "pprint:pformat": PURE,
        **each("format_exc format_exception format_tb", Rule(_formatted_error), "traceback"),
        **each("exception exc_info", hook(_exception), "sys"),
        **each("datetime.now datetime.utcnow date.today", _NOW.but(tiny=True), "datetime"),
        "zoneinfo:ZoneInfo.clear_cache": Refusal("empties a shared cache", "leave it at home"),
        "uuid:uuid4": _VARIES,
        **each("uuid3 uuid5", PURE, "uuid"),
        **each("token_bytes token_hex token_urlsafe randbelow", _VARIES, "secrets"),
        **each("Random SystemRandom", Rule(RANDOM, effects=Effect.VARIES), "random"),
        **each("random getrandbits", _draws_shared(CONVERTS), "random"),
        **each("iscoroutine isawaitable iscoroutinefunction isclass isfunction", INERT, "inspect"),
    }),
    plain_methods={
        # The few methods of the scalars below that do more than compute.
        **each("astimezone fromtimestamp timestamp strftime strptime", LOCAL_TIME.under(FRESH)),
        "pack_into": CONVERTS.but(mutates=(1,)),
    },
    scalars=(
        *qualified("datetime date time timedelta timezone", "datetime"),
        *qualified("Pattern Match", "re"),
        *qualified("IPv4Address IPv6Address IPv4Network IPv6Network", "ipaddress"),
        *qualified("IPv4Interface IPv6Interface", "ipaddress"),
        *qualified("ParseResult SplitResult", "urllib.parse"),
        "fractions:Fraction",
        "uuid:UUID",
        "zoneinfo:ZoneInfo",
        "struct:Struct",
        "time:struct_time",
        "builtins:sentinel",
        *qualified("version_info.__class__ float_info.__class__", "sys"),
    ),
    bases={"json:JSONEncoder": ENCODER},
    instances={
        "itertools:count": Kind("a shared count", each("__iter__ __next__", hook(_count_on))),
        "random:Random": _SHARED_RANDOM,
        "random:SystemRandom": SYSTEM_RANDOM,
        "statistics:NormalDist": NORMAL,
        "string:Template": Kind(
            "a string template", methods=each("substitute safe_substitute", PURE)
        ),
    },
)  # fmt: skip
