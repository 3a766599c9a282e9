"""Clocks, files, sockets and the rest of the process."""

import sys
from collections.abc import Callable
from functools import partial

from gmploop.compat.tls_contexts import has_no_callbacks, shows_no_callbacks
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import Own, Value
from gmploop.isolation.facts import classes, rebinding
from gmploop.isolation.interpret import calls, lookup
from gmploop.isolation.interpret.blocking import Act, blocks
from gmploop.isolation.libraries import codecs, settings, standard_table
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.standard import forbid_imitations
from gmploop.isolation.results import CONVERTS, FRESH, INERT, PURE, reading
from gmploop.isolation.rules import Call, Effect, Kind, Refusal, Result, Rule, each, hook

_MIME_TYPES = settings.Setting(
    "the table of MIME types", "add_type mimetypes.init types_map suffix_map encodings_map"
)
_VARIES = CONVERTS.but(effects=Effect.VARIES, tiny=True)
_CLOCK = _VARIES.but(effects=Effect.VARIES | Effect.READS_CLOCK)
_READS = FRESH.but(effects=Effect.READS_FILES | Effect.BLOCKS)
_WRITES = Refusal("changes the file system, which all tasks share", "leave it at home")
_PROCESS = Refusal("changes the state of the whole process", "leave it at home")


def _through(rule: Rule, *modules: str) -> Rule:
    return rule.after(lambda call: settings.use_sockets(call.analysis, *modules))


# Files.

FILE = Kind(
    "a file",
    methods={
        **context(results.first),
        **each("read readline readlines seek tell close __iter__ __next__", _READS),
        "readinto": _READS.but(mutates=(1,)),
    },
    attributes=each("name closed", results.scalar),
    stays=True,
)


def _open(call: Call) -> Value:
    modes = results.strings(call.arguments.get(1, "mode"))
    if modes is None or not all(set(mode) <= set("rbt") for mode in modes):
        call.analysis.refuse("open", "may open a file for writing", "leave the writing at home")
    if call.arguments.get(6, "closefd"):  # The descriptor stays open, so others may read it too.
        call.analysis.refuse("open", "reads a descriptor that may be shared", "give it a path")
    codecs.check_names(call, 3)
    return FILE(call)


def _open_compressed(call: Call) -> Value:
    source = call.arguments.get(0, "filename")
    if any(atom.cls or lookup.kind_of(atom) not in (None, PATH) for atom in source):
        call.analysis.refuse(call.name, f"gives {call.name} a file object", "give it a path")
    return _open(call)


PATH = Kind("a path", threadsafe=True, read_only=True)
_A_PATH = CONVERTS.but(returns=PATH)


def _paths(call: Call) -> Value:
    return call.analysis.container(PATH(call))


PATH.methods = {
    **each("__truediv__ __rtruediv__ joinpath relative_to", _A_PATH),
    **each("with_name with_suffix with_stem", _A_PATH),
    **each("as_posix as_uri is_absolute is_relative_to match __fspath__ __str__", CONVERTS),
    **each("exists is_file is_dir is_symlink stat lstat read_bytes", _READS),
    "read_text": codecs.coding(_READS),
    **each("resolve absolute expanduser", _READS.but(returns=PATH)),
    **each("iterdir glob rglob", _READS.but(returns=_paths)),
    "open": _READS.but(returns=_open),
}
PATH.attributes = {
    **each("name stem suffix parts anchor root", results.scalar),
    "suffixes": results.fresh,
    "parent": PATH,
    "parents": _paths,
}


def _environment(returns: Result) -> Rule:
    return CONVERTS.but(returns=reading("os.environ", returns))


ENVIRONMENT = Kind(
    "os.environ",
    methods={
        **each(
            "get __getitem__ __contains__ __iter__ __len__", _environment(results.scalar_or_default)
        ),
        **each("copy items keys values", _environment(results.fresh)),
    },
    threadsafe=True,
    shows=reading("os.environ"),
)
THREAD = Kind(
    "a thread", attributes=each("name ident native_id daemon", results.scalar), threadsafe=True
)
THREAD_LOCK = Kind(
    "a thread's lock or event",
    methods={
        **context(results.scalar),
        "acquire": blocks(PURE, Act.NOTHING),
        "wait": blocks(PURE, Act.SLEEP),
        **each("release locked set clear is_set", INERT),
    },
    stays=True,
)
THREAD_QUEUE = Kind(
    "a thread's queue",
    methods={
        **each("put put_nowait", results.PUTS),
        **each("get get_nowait", hook(results.held)),
        **each("task_done qsize empty full", INERT),
    },
    stays=True,
)

# Sockets and TLS.


@once(id)
def use_tls_context(analysis: Analysis, live: object) -> None:
    """Rely on an existing context having no callbacks, which would get the library's objects."""
    may_get_keys = rebinding.is_mentioned("set_psk_client_callback")
    check = partial(has_no_callbacks if may_get_keys else shows_no_callbacks, live)
    if not has_no_callbacks(live):
        why = "uses a TLS context that may call the application's code"
        analysis.refuse("a TLS context", why, "remove the context's callbacks")
    analysis.guards.check(check)


def _use_context(call: Call) -> Value:
    """Libraries reload contexts too, so any existing one is shared data."""
    for live in results.targets(call.first):
        use_tls_context(call.analysis, live)
        why = "uses a shared TLS context, which the application can reload"
        call.analysis.reads("a TLS context", why, "make a context where it is used")
    return results.scalar(call)


def _wrap_socket(call: Call) -> Value:
    _use_context(call)
    return SOCKET(call)


_CLOSES = blocks(PURE, Act.NOTHING)
_RECEIVES = blocks(FRESH, Act.RECEIVE)
_SOCKET_FILE = Kind(
    "a socket's file",
    methods={
        **context(results.first),
        **each("read readline readlines __iter__", _RECEIVES),
        "close": FRESH,
    },
)
SOCKET = Kind(
    "a socket",
    methods={
        **context(results.first),
        # Closing can block. Saying so also keeps earlier writes from waiting in an outbox.
        "__exit__": blocks(INERT, Act.NOTHING),
        **each("close shutdown", _CLOSES),
        **each("connect connect_ex", blocks(PURE, Act.CONNECT)),
        **each("send sendall", blocks(PURE, Act.SEND)),
        "sendto": blocks(PURE, Act.SEND_WHOLE),
        **each("recv recvfrom", blocks(PURE, Act.RECEIVE)),
        "recv_into": blocks(PURE, Act.RECEIVE).but(mutates=(1, "buffer")),
        **each("settimeout setblocking setsockopt getsockopt getsockname getpeername", PURE),
        **each("fileno gettimeout version cipher", PURE),
        "getpeercert": FRESH,
        "makefile": Rule(_SOCKET_FILE),
    },
    attributes=each("family type proto", results.scalar),
    stays=True,
)
TLS_CONTEXT = Kind(
    "a TLS context",
    methods={"wrap_socket": _through(blocks(Rule(_wrap_socket, mutates=(1, "sock")), Act.NOTHING))},
    by_identity=True,
    shows=_use_context,
)


def _new_context(call: Call) -> Value:
    settings.read_environment(call.analysis)
    return TLS_CONTEXT(call)


def _new_socket(call: Call) -> Value:
    if call.arguments.get(3, "fileno"):
        call.analysis.refuse("socket", "may wrap a descriptor that other code uses")
    return SOCKET(call)


def _socket_pair(call: Call) -> Value:
    return call.analysis.container(SOCKET(call))


# HTTP.


def _act_of(methods: Value) -> Act:
    names = results.strings(methods)
    return Act.READ if names and {*map(str.upper, names)} <= {"GET", "HEAD"} else Act.REQUEST


def by_method(position: int) -> Callable[[Call], Act]:
    """What a request does whose HTTP method is the argument at this position."""
    return lambda call: _act_of(call.arguments.get(position, "method"))


HTTP_RESPONSE = Kind(
    "an HTTP response",
    methods={
        **context(results.first),
        **each("read readline readlines __iter__", blocks(FRESH, Act.NOTHING)),
        **each("getcode geturl getheader getheaders info close", FRESH),
    },
    attributes=each("status code reason url headers", results.fresh),
)
HTTP_CONNECTION = Kind(
    "an HTTP connection",
    methods={
        "connect": blocks(PURE, Act.CONNECT),
        "request": blocks(PURE, by_method(1)),
        "getresponse": blocks(Rule(HTTP_RESPONSE), Act.NOTHING),
        "close": _CLOSES,
    },
)


def _has_data(call: Call) -> bool:
    return bool(call.arguments.get(1, "data") - call.analysis.literal(None))


def _new_request(call: Call) -> Value:
    """Mark a request that is more than a plain read with a field, for `_act_of_urlopen`."""
    analysis, made = call.analysis, call.analysis.plain(call.seen)
    method = call.arguments.get(5, "method") - analysis.literal(None)
    if _has_data(call) or (method and _act_of(method) is not Act.READ):
        for atom in made:
            if type(atom) is Own:
                analysis.write(analysis.field(atom, "method"), made)
    return made


def _act_of_urlopen(call: Call) -> Act:
    requests = call.arguments.get(0, "url") - call.analysis.scalars
    is_plain = all(type(atom) is Own and not call.analysis.all_fields(atom) for atom in requests)
    return Act.READ if is_plain and not _has_data(call) else Act.REQUEST


def _open_url(call: Call) -> Value:
    opener = call.analysis.guards.item(vars(sys.modules["urllib.request"]), "_opener")
    for handler in classes.instance_dict(opener).get("handlers", ()):
        name = classes.name_of(handler)
        if catalogue.is_application_class(type(handler)) or "Auth" in name or "Cookie" in name:
            call.analysis.refuse(name, f"opens a URL through the installed {name}")
    settings.read_environment(call.analysis)
    return HTTP_RESPONSE(call)


def _size_of(call: Call) -> Value:
    for atom in call.arguments.get(0, "object") - call.analysis.scalars:
        calls.call_special(call.analysis, atom, "__sizeof__")
    return results.scalar_or_default(call)


_LOCAL_TIME = _CLOCK.after(lambda call: settings.read_time_zone(call.analysis))
_URLOPEN = _through(blocks(Rule(_open_url), _act_of_urlopen), "http.client", "urllib.request")
_CONNECTION = _through(Rule(HTTP_CONNECTION), "http.client")
_LOOK_UPS = "getaddrinfo getnameinfo gethostbyname gethostbyname_ex gethostbyaddr getfqdn"
_CLOCKS = """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time
    process_time_ns thread_time thread_time_ns clock_gettime gmtime"""

LIBRARY = standard_table(
    functions={
        **each(_CLOCKS, _CLOCK, "time"),
        **each("localtime strftime ctime asctime mktime strptime", _LOCAL_TIME, "time"),
        "time:sleep": blocks(PURE, Act.SLEEP).but(calls_back=False),
        **each("get_ident get_native_id active_count", _VARIES, "threading"),
        **each("current_thread main_thread", _VARIES.but(returns=THREAD), "threading"),
        **each("getpid getppid urandom cpu_count process_cpu_count", _VARIES, "os"),
        **each("times getloadavg sched_getaffinity", _VARIES.but(returns=results.fresh), "os"),
        "resource:getrusage": _VARIES,
        **each("Lock Event Semaphore", CONVERTS.but(returns=THREAD_LOCK), "threading"),
        **each("Queue LifoQueue PriorityQueue", CONVERTS.but(returns=THREAD_QUEUE), "queue"),
        **each("fspath fsencode fsdecode strerror", CONVERTS, "os"),
        "os:getenv": _environment(results.scalar_or_default),
        **each("stat lstat listdir walk access getcwd", _READS, "os"),
        **each("remove unlink rename replace mkdir makedirs rmdir chmod", _WRITES, "os"),
        **each("system putenv chdir kill fork", _PROCESS, "os"),
        **each("run Popen call check_call check_output", _PROCESS, "subprocess"),
        "signal:signal": _PROCESS,
        **each("join basename dirname split splitext normpath isabs commonpath", PURE, "posixpath"),
        **each("exists isfile isdir getsize getmtime abspath realpath", _READS, "posixpath"),
        **each("relpath expanduser expandvars islink", _READS, "posixpath"),
        **each("Path.cwd Path.home", _READS.but(returns=PATH), "pathlib"),
        "glob:glob": _READS,
        **{f"{each}:open": _READS.but(returns=_open_compressed) for each in ("gzip", "bz2")},
        "builtins:open": _READS.but(returns=_open),
        **each("Path PurePath PurePosixPath PosixPath", _A_PATH, "pathlib"),
        "mimetypes:guess_type": _MIME_TYPES.under(CONVERTS),
        **each("_is_gil_enabled getrecursionlimit intern", INERT, "sys"),
        "sys:getsizeof": hook(_size_of, tiny=True),
        **each("python_version python_implementation system machine node", INERT, "platform"),
        "socket:socket": _through(Rule(_new_socket)),
        "socket:socketpair": _through(Rule(_socket_pair)),
        "socket:create_connection": _through(blocks(Rule(SOCKET), Act.CONNECT)),
        **each(_LOOK_UPS, _through(blocks(FRESH, Act.READ)), "socket"),
        "socket:gethostname": _VARIES,
        "select:select": blocks(Rule(results.mixed).after(forbid_imitations), Act.RECEIVE),
        **each("inet_aton inet_ntoa inet_pton inet_ntop htons ntohs", CONVERTS, "socket"),
        "ssl:create_default_context": _through(blocks(Rule(_new_context), Act.NOTHING)),
        "urllib.request:urlopen": _URLOPEN,
        "urllib.request:Request": Rule(_new_request),
        **each("HTTPConnection HTTPSConnection", _CONNECTION, "http.client"),
    },
    instances={
        **each("PosixPath PurePosixPath", PATH, "pathlib"),
        "os:_Environ": ENVIRONMENT,
        "ssl:SSLContext": TLS_CONTEXT,
    },
    home_bound=("sqlite3:Connection", "sqlite3:Cursor"),
    blocking_modules=("socket", "ssl", "http.client", "urllib.request"),
)  # fmt: skip
