"""Turns short texts into live programs, each in a module of its own."""

import contextvars
import inspect
import re
import textwrap
import types

import pytest
from aiohttp import web

from gmploop import isolation
from gmploop.integrations.aiohttp.judging import judge_route

PRELUDE = """
import abc, array, asyncio, base64, bisect, collections, collections.abc, contextlib, contextvars
import copy, csv, dataclasses, datetime, decimal, enum, fractions, functools, gzip, hashlib, heapq
import hmac, html, http, http.client, io, itertools, json, logging, math, operator, os, pathlib
import pickle, random, re, secrets, socket, sqlite3, statistics, string, struct, subprocess, sys
import textwrap, threading, time, traceback, types, typing, urllib.parse, urllib.request, uuid
import weakref, zlib
from dataclasses import dataclass, field
import aiohttp
from aiohttp import web
import gmploop
"""


def load(source):
    """Run a text as a module. What follows a line `---` is the body of `async def subject`."""
    head, mark, body = textwrap.dedent(source).rpartition("---\n")
    if mark:
        body = "async def subject(request=None):\n" + textwrap.indent(body, "    ")
    module = types.ModuleType("program")
    exec(PRELUDE, vars(module))
    exec(compile(head + body, "program.py", "exec"), vars(module))
    return module


def cases(text):
    """Run a test for each program in a text, where each begins with a line `## name`."""
    _, *parts = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    return pytest.mark.parametrize("source", parts[1::2], ids=parts[::2])


def checked(verdict):
    """A fault in the analyser also gives HOME, which must not pass for the right answer."""
    assert verdict.reason is None or "could not be analysed" not in verdict.reason.why, (
        verdict.reason
    )
    assert verdict.holds()
    return verdict


def discard(coro):
    for value in list(inspect.getcoroutinelocals(coro).values()):
        if type(value) is types.CoroutineType:
            discard(value)
    coro.close()


def judge(coro, how=isolation.judge_task):
    try:
        return checked(how(coro))
    finally:
        discard(coro)


def judge_text(source):
    return contextvars.Context().run(judge, load(source).subject())


def judge_handler(program, **options):
    """Judge a program's `subject` as a route of its `app`, if it has one."""
    app = getattr(program, "app", None) or web.Application()
    options = {"apps": (app,), "middlewares": app.middlewares, **options}
    return checked(judge_route(program.subject, **options))
