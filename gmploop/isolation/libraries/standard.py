"""The parts of the standard library that only compute."""

from gmploop.isolation import looks, results
from gmploop.isolation.libraries.functional import context
from gmploop.isolation.results import CONVERTS, FRESH, INERT, PURE
from gmploop.isolation.rules import Call, Effect, Kind, Library, Look, Refusal, Rule, each, hook
from gmploop.isolation.values import Value

_MIXES = Rule(results.mixed)
_HEAVY = CONVERTS.but(effects=Effect.RELEASES_GIL)
_VARIES = PURE.but(effects=Effect.VARIES)


def _parsed(call: Call) -> Value:
    """New data, which also holds what any hooks gave."""
    return results.mixed(call) if results.rest(call) - call.analysis.scalars else results.fresh(call)


def _formatted_error(call: Call) -> Value:
    looks.look(call.analysis, call.analysis.caught(), Look.TEXT)
    return results.fresh(call)


def _stream_of_bytes(name: str, methods: str) -> Kind:
    kind = Kind(name, attributes=each("digest_size block_size name eof unused_data", results.scalar))
    kind.methods = {**each(methods, _HEAVY), "copy": hook(results.first)}
    return kind


HASH = _stream_of_bytes("a hash", "update digest hexdigest")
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
    triangular betavariate gammavariate lognormvariate paretovariate seed getstate setstate"""
RANDOM = Kind(
    "a random generator",
    methods={
        **each(_DRAWS, CONVERTS),
        "choice": PURE.but(returns=lambda call: results.element(results.shifted(call))),
        **each("choices sample", _MIXES),
        "shuffle": PURE.but(mutates=(1, "x")),
    },
)
DECIMAL_CONTEXT = Kind(
    "a decimal context", methods=context(results.first), settable=frozenset({"prec", "rounding"})
)
CSV_WRITER = Kind("a CSV writer", methods=each("writerow writerows writeheader", PURE))
_SHARED_GENERATOR = Refusal(
    "draws from the generator that all tasks share", "use a random.Random() of its own, or secrets"
)
_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees erf erfc exp
    exp2 expm1 fabs floor fma fmod frexp gamma gcd hypot isclose isfinite isinf isnan isqrt lcm
    ldexp lgamma log log10 log1p log2 modf nextafter pow radians remainder sin sinh sqrt tan tanh
    trunc ulp"""
_HASHES = """md5 sha1 sha224 sha256 sha384 sha512 sha3_224 sha3_256 sha3_384 sha3_512 shake_128
    shake_256 blake2b blake2s new"""

LIBRARY = Library(
    packages=("typing_extensions",),
    read_against="CPython 3.11 to 3.15",
    functions={
        **each(_MATH, Rule(results.computed, calls_back=False, tiny=True), "math"),
        **each("comb factorial perm dist fsum prod sumprod", Rule(results.computed), "math"),
        **each("sqrt exp log sin cos phase polar rect isclose", CONVERTS, "cmath"),
        **each(
            "mean fmean geometric_mean harmonic_mean median median_low median_high mode multimode"
            " stdev pstdev variance pvariance quantiles correlation covariance",
            _MIXES,
            "statistics",
        ),
        "json:dumps": PURE,
        "json:dump": PURE.but(mutates=(1, "fp")),
        **each("loads load", Rule(_parsed), "json"),
        **each("loads load", Rule(_parsed), "tomllib"),
        "ast:literal_eval": FRESH,
        **each("compile search match fullmatch prefixmatch sub subn escape", PURE, "re"),
        **each("findall finditer split", FRESH, "re"),
        **each(_HASHES, _HEAVY.but(returns=HASH), "hashlib"),
        **each("pbkdf2_hmac scrypt", _HEAVY, "hashlib"),
        "hmac:new": Rule(HASH, effects=Effect.RELEASES_GIL),
        **each("digest compare_digest", PURE, "hmac"),
        **each("compress decompress crc32 adler32", _HEAVY, "zlib"),
        **each("compressobj decompressobj", _HEAVY.but(returns=COMPRESSOR), "zlib"),
        **each("compress decompress", _HEAVY, "gzip"),
        **each("compress decompress", _HEAVY, "bz2"),
        **each("compress decompress", _HEAVY, "lzma"),
        **each("compress decompress", _HEAVY, "compression.zstd"),
        **each(
            "b64encode b64decode urlsafe_b64encode urlsafe_b64decode standard_b64encode"
            " standard_b64decode b32encode b32decode b16encode b16decode b85encode b85decode"
            " a85encode a85decode encodebytes decodebytes",
            CONVERTS,
            "base64",
        ),
        **each("hexlify unhexlify crc32 b2a_base64 a2b_base64 b2a_hex a2b_hex", CONVERTS, "binascii"),
        **each("encode decode", CONVERTS, "codecs"),
        **each("pack unpack unpack_from iter_unpack calcsize", CONVERTS, "struct"),
        "struct:pack_into": CONVERTS.but(mutates=(1,)),
        "array:array": FRESH,
        **each("BytesIO StringIO", CONVERTS.but(returns=BUFFER), "io"),
        **each("reader DictReader", _MIXES, "csv"),
        **each("writer DictWriter", Rule(CSV_WRITER, mutates=(0, "f")), "csv"),
        **each("escape unescape", CONVERTS, "html"),
        **each("dedent indent fill shorten", PURE, "textwrap"),
        "textwrap:wrap": FRESH,
        "string:capwords": CONVERTS,
        "string:Template": CONVERTS.but(returns=results.fresh),
        **each("normalize category name lookup combining east_asian_width", CONVERTS, "unicodedata"),
        **each("get_close_matches unified_diff ndiff SequenceMatcher", _MIXES, "difflib"),
        **each("fnmatch fnmatchcase", CONVERTS, "fnmatch"),
        **each("split join quote", FRESH, "shlex"),
        **each("rgb_to_hsv hsv_to_rgb rgb_to_hls hls_to_rgb", CONVERTS, "colorsys"),
        **each("isleap monthrange weekday timegm", CONVERTS, "calendar"),
        **each("ip_address ip_network", CONVERTS, "ipaddress"),
        **each("formatdate format_datetime parsedate_to_datetime parseaddr", _VARIES, "email.utils"),
        **each(
            "quote quote_plus unquote unquote_plus urlencode urljoin urlparse urlsplit urlunparse"
            " urlunsplit urldefrag",
            PURE,
            "urllib.parse",
        ),
        **each("parse_qs parse_qsl", FRESH, "urllib.parse"),
        "pprint:pformat": PURE,
        **each("format_exc format_exception format_tb", FRESH.but(returns=_formatted_error), "traceback"),
        **each("datetime.now datetime.utcnow date.today", _VARIES.but(tiny=True), "datetime"),
        **each("uuid4 uuid7", _VARIES, "uuid"),
        **each("uuid3 uuid5", PURE, "uuid"),
        **each("token_bytes token_hex token_urlsafe randbelow", _VARIES, "secrets"),
        "secrets:choice": _VARIES.but(returns=results.element),
        **each("Random SystemRandom", Rule(RANDOM, effects=Effect.VARIES), "random"),
        **each("random getrandbits", _SHARED_GENERATOR, "random"),
        **{f"random:Random.{name}": _SHARED_GENERATOR for name in RANDOM.methods},
        "decimal:localcontext": CONVERTS.but(returns=DECIMAL_CONTEXT),
        **each("iscoroutine isawaitable iscoroutinefunction isclass isfunction", INERT, "inspect"),
    },
    scalars=(
        *each("datetime date time timedelta timezone", None, "datetime"),
        *each("Pattern Match", None, "re"),
        *each("IPv4Address IPv6Address IPv4Network IPv6Network", None, "ipaddress"),
        *each("ParseResult SplitResult", None, "urllib.parse"),
        "decimal:Decimal",
        "fractions:Fraction",
        "uuid:UUID",
        "zoneinfo:ZoneInfo",
        "struct:Struct",
        "time:struct_time",
        "builtins:sentinel",
    ),
    instances={
        "string:Template": Kind(
            "a string template", methods=each("substitute safe_substitute", PURE)
        ),
    },
)  # fmt: skip
