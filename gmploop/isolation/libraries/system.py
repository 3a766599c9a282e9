"""Clocks, files, sockets and the rest of the process."""

import sys

from gmploop.isolation import calls, catalogue, classes, results
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import CONVERTS, FRESH, INERT, PURE, reading
from gmploop.isolation.rules import Call, Effect, Kind, Library, Refusal, Result, Rule, each, hook
from gmploop.isolation.values import Value

_CLOCK = CONVERTS.but(effects=Effect.VARIES, tiny=True)
BLOCKS = PURE.but(effects=Effect.BLOCKS)
_READS = FRESH.but(effects=Effect.READS_FILES | Effect.BLOCKS)
_WRITES = Refusal("changes the file system, which all tasks share", "leave it at home")
_PROCESS = Refusal("changes the state of the whole process", "leave it at home")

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
    return FILE(call)


PATH = Kind("a path", threadsafe=True)
_A_PATH = CONVERTS.but(returns=PATH)


def _paths(call: Call) -> Value:
    return call.analysis.container(PATH(call))


PATH.methods = {
    **each("__truediv__ __rtruediv__ joinpath relative_to", _A_PATH),
    **each("with_name with_suffix with_stem", _A_PATH),
    **each("as_posix as_uri is_absolute is_relative_to match __fspath__ __str__", CONVERTS),
    **each("exists is_file is_dir is_symlink stat lstat read_text read_bytes", _READS),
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
        **each("acquire wait", BLOCKS),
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
TLS_CONTEXT = Kind("a TLS context", threadsafe=True)
SOCKET = Kind(
    "a socket",
    methods={
        **context(results.first),
        "__exit__": INERT.but(effects=Effect.BLOCKS),
        # Closing may linger. And no reply is held back in code that blocks, so none is cut off.
        **each("connect connect_ex send sendall sendto recv recvfrom close shutdown", BLOCKS),
        **each("settimeout setblocking setsockopt getsockopt getsockname getpeername", PURE),
        **each("fileno gettimeout version cipher", PURE),
        "getpeercert": FRESH,
        "recv_into": BLOCKS.but(mutates=(1, "buffer")),
    },
    attributes=each("family type proto", results.scalar),
    stays=True,
)
TLS_CONTEXT.methods = {"wrap_socket": BLOCKS.but(returns=SOCKET, mutates=(1, "sock"))}
HTTP_RESPONSE = Kind(
    "an HTTP response",
    methods={
        **context(results.first),
        **each("read readline readlines __iter__", BLOCKS.but(returns=results.fresh)),
        **each("getcode geturl getheader getheaders info close", FRESH),
    },
    attributes=each("status code reason url headers", results.fresh),
)
SOCKET.methods["makefile"] = Rule(HTTP_RESPONSE)
HTTP_CONNECTION = Kind(
    "an HTTP connection",
    methods={
        **each("request connect close", BLOCKS),
        "getresponse": BLOCKS.but(returns=HTTP_RESPONSE),
    },
)


def _open_url(call: Call) -> Value:
    opener = call.analysis.guards.item(vars(sys.modules["urllib.request"]), "_opener")
    for handler in classes.instance_dict(opener).get("handlers", ()):
        name = classes.name_of(handler)
        if catalogue.is_application_class(type(handler)) or "Auth" in name or "Cookie" in name:
            call.analysis.refuse(name, f"opens a URL through the installed {name}")
    return HTTP_RESPONSE(call)


def _new_socket(call: Call) -> Value:
    if call.arguments.get(3, "fileno"):
        call.analysis.refuse("socket", "may wrap a descriptor that other code uses")
    return SOCKET(call)


def _size_of(call: Call) -> Value:
    for atom in call.arguments.get(0, "object") - call.analysis.scalars:
        calls.call_special(call.analysis, atom, "__sizeof__")
    return results.scalar_or_default(call)


def _socket_pair(call: Call) -> Value:
    return call.analysis.container(SOCKET(call))


_LOOK_UPS = """getaddrinfo getnameinfo gethostbyname gethostbyname_ex gethostbyaddr gethostname
    getfqdn"""
_CLOCKS = """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time
    process_time_ns thread_time thread_time_ns clock_gettime gmtime localtime strftime ctime asctime
    mktime strptime"""

LIBRARY = Library(
    packages=(),
    read_against="CPython 3.11 to 3.15",
    functions={
        **each(_CLOCKS, _CLOCK, "time"),
        "time:sleep": BLOCKS.but(calls_back=False),
        **each("get_ident get_native_id active_count", _CLOCK, "threading"),
        **each("current_thread main_thread", _CLOCK.but(returns=THREAD), "threading"),
        **each("getpid getppid urandom cpu_count process_cpu_count", _CLOCK, "os"),
        **each("times getloadavg sched_getaffinity", _CLOCK.but(returns=results.fresh), "os"),
        "resource:getrusage": _CLOCK,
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
        "builtins:open": _READS.but(returns=_open),
        **each("Path PurePath PurePosixPath PosixPath", _A_PATH, "pathlib"),
        "mimetypes:guess_type": CONVERTS,
        **each("_is_gil_enabled getrecursionlimit intern", INERT, "sys"),
        "sys:getsizeof": hook(_size_of, tiny=True),
        **each("python_version python_implementation system machine node", INERT, "platform"),
        "socket:socket": Rule(_new_socket),
        "socket:socketpair": Rule(_socket_pair),
        "socket:create_connection": BLOCKS.but(returns=SOCKET),
        **each(_LOOK_UPS, BLOCKS.but(returns=results.fresh), "socket"),
        "select:select": BLOCKS.but(returns=results.mixed),
        **each("inet_aton inet_ntoa inet_pton inet_ntop htons ntohs", CONVERTS, "socket"),
        "ssl:create_default_context": BLOCKS.but(returns=TLS_CONTEXT),
        "urllib.request:urlopen": BLOCKS.but(returns=_open_url),
        "urllib.request:Request": Rule(results.mixed),
        **each("HTTPConnection HTTPSConnection", Rule(HTTP_CONNECTION), "http.client"),
    },
    instances={
        **each("PosixPath PurePosixPath", PATH, "pathlib"),
        "os:_Environ": ENVIRONMENT,
        "ssl:SSLContext": TLS_CONTEXT,
    },
    home_bound=("sqlite3:Connection", "sqlite3:Cursor"),
    blocking_modules=("socket", "ssl", "http.client", "urllib.request"),
)  # fmt: skip
