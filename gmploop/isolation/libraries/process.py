"""The settings of the whole process, which are shared data if the application can change them."""

from gmploop.isolation import patches, rebinding
from gmploop.isolation.analysis import Analysis


def _depend_on(analysis: Analysis, name: str) -> None:
    why = f"depends on {name}, which the application can change"
    analysis.reads(name, why, "set it only at the top level of a module")


def read_environment(analysis: Analysis) -> None:
    """For a library that finds its proxies, its certificates or the time zone there."""
    if rebinding.is_mentioned("putenv"):
        _depend_on(analysis, "os.environ")


def read_time_zone(analysis: Analysis) -> None:
    if rebinding.is_mentioned("tzset"):
        _depend_on(analysis, "the time zone")
    read_environment(analysis)


def use_sockets(analysis: Analysis, *modules: str) -> None:
    """Rely on sockets and TLS being the standard library's, and on these modules above them."""
    patches.watch_modules(analysis, "socket", "ssl", *modules)
    if rebinding.is_mentioned("setdefaulttimeout"):
        _depend_on(analysis, "the default timeout of sockets")
