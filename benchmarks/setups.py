"""What some rows need beside the measured process. Each yields its workload's arguments."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import pytest
import trustme

from benchmarks.machine import HOST
from benchmarks.measures import Options
from benchmarks.processes import DidNotRun
from tests.support import services

T = TypeVar("T")


@contextlib.contextmanager
def service(server: contextlib.AbstractContextManager[T]) -> Iterator[T]:
    """Enter one of the tests' throw-away servers, such as ``services.postgresql()``."""
    try:
        with server as url:
            yield url
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        raise DidNotRun(str(missing)) from None


@contextlib.contextmanager
def nginx() -> Iterator[Options]:
    with service(services.nginx('return 200 "Hello, world";')) as url:
        yield {"url": url}


@contextlib.contextmanager
def certificate() -> Iterator[Options]:
    with trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem.tempfile() as path:
        yield {"certificate": path}


@contextlib.contextmanager
def static_files() -> Iterator[Options]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "small").write_bytes(bytes(10_000))
        Path(folder, "large").write_bytes(bytes(1_000_000))
        yield {"static_folder": folder}
