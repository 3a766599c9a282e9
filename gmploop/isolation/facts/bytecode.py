"""Translates CPython's bytecode into basic blocks of version-independent operations.

Only this module translates CPython's opcodes. One that is not listed becomes the operation
`unknown`, which means home. The stack keeps CPython's depth at every instruction, so the exception
table applies as it is. Three protocols are folded, since the analysis ignores when things happen:
an iterator is its iterable, `await` gives its result at once, and the loop that sends values into
an awaitable is skipped.
"""

import builtins
import dis
import inspect
import opcode
import sys
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from gmploop.isolation.facts.graphs import closure

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 15)
"""If not, nothing here may be called. Importing this module must still succeed."""

Operation = tuple[str, Any]


class Instruction(NamedTuple):
    name: str
    argument: Any
    offset: int


class Handler(NamedTuple):
    target: int
    depth: int
    pushes_offset: bool


@dataclass(eq=False, repr=False)
class Block:
    handler: Handler | None
    instructions: list[Instruction] = field(default_factory=list)
    following: int | None = None

    def successors(self) -> set[int]:
        """The blocks that may come next, if no exception is raised."""
        targets = {each.argument[0] for each in self.instructions if each.name in JUMPS}
        ends = self.instructions and self.instructions[-1].name in ENDS
        return targets if ends or self.following is None else targets | {self.following}


class Program(NamedTuple):
    variables: tuple[str, ...]
    """Locals, then cells, then free variables: the names of a frame's slots."""
    blocks: dict[int, Block]

    def _following(self, start: int) -> set[int]:
        block = self.blocks[start]
        return block.successors().union([block.handler.target] if block.handler else ())

    def ahead(self, *offsets: int) -> list[Instruction]:
        """The instructions that may run after any at these offsets."""
        starts = list(self.blocks)
        first = {starts[bisect(starts, each) - 1]: each for each in sorted(offsets, reverse=True)}
        later = closure(set[int]().union(*map(self._following, first)), self._following)
        return [
            each
            for start, block in self.blocks.items()
            for each in block.instructions
            if start in later or each.offset > first.get(start, each.offset)
        ]


JUMPS = frozenset({"jump", "jump_if_true", "jump_if_false", "jump_if_none", "jump_if_some", "loop"})
ENDS = frozenset({"jump", "return", "raise", "reraise"})

_OPERATORS = {
    "+": "add", "&": "and", "//": "floordiv", "<<": "lshift", "@": "matmul", "*": "mul",
    "%": "mod", "|": "or", "**": "pow", ">>": "rshift", "-": "sub", "/": "truediv", "^": "xor",
}  # fmt: skip
_BINARY: list[Operation] = [
    ("get_item", None)
    if symbol == "[]"
    else ("binary", (_OPERATORS[symbol.rstrip("=")], symbol.endswith("=")))
    for _, symbol in (vars(opcode)["_nb_ops"] if SUPPORTED else ())
]
ITERATOR_SLOTS = 2 if VERSION >= (3, 15) else 1
_NULL: Operation = ("null", None)
_POP: Operation = ("pop", 1)
_SLICE: Operation = ("build_slice", 2)


def _enter(prefix: str) -> list[Operation]:
    leave, enter = ("special", f"__{prefix}exit__"), ("special", f"__{prefix}enter__")
    return [("copy", 1), leave, ("swap", 2), enter, _NULL, ("call", (0, ()))]


_IGNORED = """NOP RESUME PRECALL MAKE_CELL COPY_FREE_VARS NOT_TAKEN GET_AITER ASYNC_GEN_WRAP
    DELETE_FAST INTRINSIC_ASYNC_GEN_WRAP INTRINSIC_STOPITERATION_ERROR"""
_FIXED: dict[str, list[Operation]] = {
    **{name: [] for name in _IGNORED.split()},
    "POP_TOP": [_POP],
    "POP_EXCEPT": [_POP],
    "POP_ITER": [("pop", ITERATOR_SLOTS)],
    "END_FOR": [("pop", 2 if VERSION == (3, 12) else 1)],
    "END_SEND": [("pop", ITERATOR_SLOTS)],
    "END_ASYNC_FOR": [("pop", 2)],
    "PUSH_NULL": [_NULL],
    "RETURN_GENERATOR": [("constant", None)],
    "RETURN_VALUE": [("return", None)],
    "YIELD_VALUE": [("yield", None)],
    "RERAISE": [("reraise", None)],
    "GET_AWAITABLE": [("await", None)],
    "GET_ANEXT": [("await_next", None)],
    "GET_YIELD_FROM_ITER": [("yield_from", None)],
    "BINARY_SUBSCR": [("get_item", None)],
    "STORE_SUBSCR": [("set_item", None)],
    "DELETE_SUBSCR": [("delete_item", None)],
    "BINARY_SLICE": [_SLICE, ("get_item", None)],
    "STORE_SLICE": [_SLICE, ("set_item", None)],
    "COMPARE_OP": [("compare", None)],
    "CONTAINS_OP": [("contains", None)],
    "TO_BOOL": [("truth", False)],
    "UNARY_NOT": [("truth", True)],
    "UNARY_NEGATIVE": [("unary", "__neg__")],
    "UNARY_INVERT": [("unary", "__invert__")],
    "UNARY_POSITIVE": [("unary", "__pos__")],
    "INTRINSIC_UNARY_POSITIVE": [("unary", "__pos__")],
    "LIST_TO_TUPLE": [("freeze", None)],
    "INTRINSIC_LIST_TO_TUPLE": [("freeze", None)],
    "CONVERT_VALUE": [("format", 1)],
    "FORMAT_SIMPLE": [("format", 1)],
    "FORMAT_WITH_SPEC": [("format", 2)],
    "LOAD_ASSERTION_ERROR": [("constant", AssertionError)],
    "BEFORE_WITH": _enter(""),
    "BEFORE_ASYNC_WITH": _enter("a"),
    "WITH_EXCEPT_START": [("exit_with_error", 5 if VERSION >= (3, 14) else 4)],
    "PUSH_EXC_INFO": [("copy", 1)],
    "CHECK_EXC_MATCH": [_POP, ("scalar", None)],
    "CHECK_EG_MATCH": [("pop", 2), ("caught", None), ("caught", None)],
    "PREP_RERAISE_STAR": [("pop", 2), ("caught", None)],
    "INTRINSIC_PREP_RERAISE_STAR": [("pop", 2), ("caught", None)],
    "GET_LEN": [("copy", 1), ("unary", "__len__")],
    "MATCH_MAPPING": [("scalar", None)],
    "MATCH_SEQUENCE": [("scalar", None)],
    "MATCH_KEYS": [("match_keys", None)],
    "LOAD_BUILD_CLASS": [("constant", builtins.__build_class__)],
    # Only a class or its annotations have these. A name that the class defines is no closure's.
    "LOAD_LOCALS": [("scalar", None)],
    "SETUP_ANNOTATIONS": [],
}
_COUNTED = {
    "COPY": "copy", "SWAP": "swap", "BUILD_TUPLE": "build_tuple", "BUILD_LIST": "build_list",
    "BUILD_SET": "build_set", "BUILD_MAP": "build_dict", "BUILD_SLICE": "build_slice",
    "BUILD_STRING": "format", "LIST_APPEND": "append", "SET_ADD": "add", "MAP_ADD": "put",
    "LIST_EXTEND": "extend", "SET_UPDATE": "add_all", "DICT_UPDATE": "merge",
    "DICT_MERGE": "merge", "UNPACK_SEQUENCE": "unpack", "RAISE_VARARGS": "raise", "IS_OP": "is",
    "LOAD_FAST": "load", "LOAD_FAST_CHECK": "load", "LOAD_FAST_BORROW": "load",
    "LOAD_CLOSURE": "load", "LOAD_FAST_AND_CLEAR": "load", "STORE_FAST": "store",
    "LOAD_CLASSDEREF": "load_cell",
    "LOAD_DEREF": "load_cell", "STORE_DEREF": "store_cell", "DELETE_DEREF": "delete_cell",
    "LOAD_SMALL_INT": "constant", "SET_FUNCTION_ATTRIBUTE": "function_attribute",
}  # fmt: skip
_NAMED = {
    "STORE_ATTR": "set_attribute", "DELETE_ATTR": "delete_attribute", "IMPORT_FROM": "import_from",
    "STORE_GLOBAL": "store_global", "DELETE_GLOBAL": "store_global",
    # Only the body of a module or a class has these.
    "LOAD_NAME": "global", "STORE_NAME": "store_global", "DELETE_NAME": "store_global",
}  # fmt: skip
_PAIRED = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}
_TESTS = {
    "TRUE": "jump_if_true", "FALSE": "jump_if_false",
    "NONE": "jump_if_none", "NOT_NONE": "jump_if_some",
}  # fmt: skip


def _attribute(code: CodeType, number: int) -> list[Operation]:
    if VERSION < (3, 12):
        return [("attribute", code.co_names[number])]
    name = code.co_names[number >> 1]
    return [("method", name), _NULL] if number & 1 else [("attribute", name)]


def _make_function(code: CodeType, flags: int) -> list[Operation]:
    parts = [("function_attribute", flag) for flag in (8, 4, 2, 1) if flags & flag]
    return [("make_function", None), *(parts if VERSION < (3, 13) else ())]


def _get_iterator(code: CodeType, number: int) -> list[Operation]:
    if VERSION < (3, 15):
        return []
    return [("yield_from", None), _NULL] if number else [_NULL]


_COMPUTED: dict[str, Callable[[CodeType, int], list[Operation]]] = {
    "LOAD_FROM_DICT_OR_DEREF": lambda _, n: [_POP, ("load_cell", n)],
    "LOAD_CONST": lambda code, n: [("constant", code.co_consts[n])],
    "RETURN_CONST": lambda code, n: [("constant", code.co_consts[n]), ("return", None)],
    "LOAD_COMMON_CONSTANT": lambda _, n: [("constant", vars(opcode)["_common_constants"][n])],
    # A call accepts its NULL on either side of the callable, so the order need not follow CPython.
    "LOAD_GLOBAL": lambda code, n: [_NULL] * (n & 1) + [("global", code.co_names[n >> 1])],
    "LOAD_ATTR": _attribute,
    "LOAD_METHOD": lambda code, n: [("method", code.co_names[n]), _NULL],
    "LOAD_SUPER_ATTR": lambda code, n: [("super", code.co_names[n >> 2])] + [_NULL] * (n & 1),
    "LOAD_SPECIAL": lambda _, n: [("special", vars(opcode)["_special_method_names"][n]), _NULL],
    "BINARY_OP": lambda _, n: [_BINARY[n]],
    "FORMAT_VALUE": lambda _, n: [("format", 2 if n & 4 else 1)],
    "UNPACK_EX": lambda _, n: [("unpack_starred", (n & 255, n >> 8))],
    "BUILD_CONST_KEY_MAP": lambda _, n: [_POP, ("build_record", n)],
    "CALL_FUNCTION_EX": lambda _, n: [("call_unpacked", VERSION >= (3, 14) or bool(n & 1))],
    "MAKE_FUNCTION": _make_function,
    "GET_ITER": _get_iterator,
}
_ASSIGNING = ("set_attribute", "delete_attribute", "store_global")
_CACHE, _EXTENDED = opcode.opmap.get("CACHE"), opcode.opmap.get("EXTENDED_ARG")
_STORES = [op for name, op in opcode.opmap.items() if _NAMED.get(name) in _ASSIGNING]
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def raw_instructions(code: CodeType) -> Iterator[tuple[str, int, int, int]]:
    """Yield each instruction's name, argument, offset and the offset after its caches."""
    data = code.co_code
    starts = [index * 2 for index, byte in enumerate(data[::2]) if byte != _CACHE]
    high = 0
    for offset, end in zip(starts, [*starts[1:], len(data)], strict=True):
        number = data[offset + 1] | high
        high = number << 8 if data[offset] == _EXTENDED else 0
        name = "NOP" if data[offset] == _EXTENDED else opcode.opname[data[offset]]
        if name.startswith("CALL_INTRINSIC_"):
            name = vars(opcode)[f"_intrinsic_{name[-1]}_descs"][number]
        yield name, number, offset, end


def _jump(name: str, number: int, end: int) -> list[Operation] | None:
    target = end - 2 * number if "BACKWARD" in name else end + 2 * number
    if name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"):
        return [("jump", (target,))]
    if name == "SEND":
        return [_POP] * (VERSION < (3, 12)) + [("jump", (target,))]
    if name == "FOR_ITER":
        return [("loop", (target, ITERATOR_SLOTS, VERSION < (3, 12)))]
    if name.startswith("POP_JUMP_"):
        return [(_TESTS[name.partition("_IF_")[2]], (target,))]
    if name in ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"):
        return [("copy", 1), (_TESTS[name.split("_")[2]], (target,)), _POP]
    return None


def translate(code: CodeType, name: str, number: int, end: int) -> list[Operation]:
    if name in _COUNTED:
        return [(_COUNTED[name], number)]
    if name in _COMPUTED:
        return _COMPUTED[name](code, number)
    if name in _FIXED:
        return _FIXED[name]
    if name in _NAMED:
        return [(_NAMED[name], code.co_names[number])]
    if name in _PAIRED:
        first, second = _PAIRED[name]
        return [(first, number >> 4), (second, number & 15)]
    return _jump(name, number, end) or [("unknown", f"the instruction {name}")]


def _handlers(code: CodeType, names: dict[int, str]) -> dict[int, Handler | None]:
    """Map each offset at which the exception handler changes to the handler from there on."""
    entries = vars(dis)["_parse_exception_table"](code)

    def effective(entry: Any) -> Handler | None:
        if names[entry.target] == "INTRINSIC_STOPITERATION_ERROR":
            return None
        if names[entry.target] == "CLEANUP_THROW":
            outer = [other for other in entries if other.start <= entry.target < other.end]
            return effective(outer[0]) if outer else None
        return Handler(entry.target, entry.depth, entry.lasti)

    changes: dict[int, Handler | None] = {entry.end: None for entry in entries}
    changes.update({entry.start: effective(entry) for entry in entries})
    return changes


def _decode(code: CodeType) -> Program:
    translated: dict[int, list[Operation]] = {}
    names: dict[int, str] = {}
    keywords: tuple[str, ...] = ()
    constants: list[Any] = []
    leaders = {0}
    for name, number, offset, end in raw_instructions(code):
        operations: list[Operation] = []
        if name == "KW_NAMES":
            keywords = code.co_consts[number]
        elif name == "CALL":
            operations, keywords = [("call", (number, keywords))], ()
        elif name == "CALL_KW":
            operations = [_POP, ("call", (number, constants[-1]))]
        elif name == "MATCH_CLASS":
            operations = [_POP, ("match_class", (number, constants[-1]))]
        elif name == "IMPORT_NAME":
            module = code.co_names[number >> 2 if VERSION >= (3, 15) else number]
            operations = [("pop", 2), ("import", (module, *constants[-2:]))]
        else:
            operations = translate(code, name, number, end)
        for operation, argument in operations:
            if operation == "constant":
                constants.append(argument)
            elif operation in JUMPS:
                leaders.update((argument[0], end))
            elif operation in ENDS:
                leaders.add(end)
        translated[offset], names[offset] = operations, name
    changes = _handlers(code, names) if code.co_exceptiontable else {}
    leaders.update(handler.target for handler in changes.values() if handler)
    block = Block(None)
    blocks: dict[int, Block] = {}
    for offset, operations in translated.items():
        handler = changes.get(offset, block.handler)
        if offset in leaders or handler != block.handler:
            block.following = offset
            block = blocks[offset] = Block(handler)
        for operation, argument in operations:
            block.instructions.append(Instruction(operation, argument, offset))
    cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
    return Program(code.co_varnames + cells + code.co_freevars, blocks)


# Keyed by identity, since equal code objects may come from different files. Threads may race to
# fill an entry, and all compute the same one.
_programs: dict[int, tuple[Program, weakref.ref[CodeType]]] = {}


def decode(code: CodeType) -> Program:
    key = id(code)
    entry = _programs.get(key)
    if entry is None:
        forget = _programs.pop
        entry = _programs[key] = _decode(code), weakref.ref(code, lambda _: forget(key, None))
    return entry[0]


def instructions(code: CodeType) -> list[Instruction]:
    return [each for block in decode(code).blocks.values() for each in block.instructions]


def stores_names(code: CodeType) -> bool:
    """Whether the code assigns to a global or an attribute. Much cheaper than decoding it."""
    opcodes = code.co_code[::2]
    return any(store in opcodes for store in _STORES)


def stored_globals(code: CodeType) -> list[str]:
    """The globals that a function assigns to."""
    if opcode.opmap["STORE_GLOBAL"] not in code.co_code[::2] or not is_function(code):
        return []
    return [each.argument for each in instructions(code) if each.name == "store_global"]


def imports(code: CodeType) -> bool:
    return opcode.opmap["IMPORT_NAME"] in code.co_code[::2]


def is_function(code: CodeType) -> bool:
    """Whether this is a function's code, and not the body of a module or a class."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def is_class_body(code: CodeType) -> bool:
    return not is_function(code) and code.co_name != "<module>"


def parameters(code: CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return code.co_varnames[:count]


def line_at(code: CodeType, offset: int) -> int:
    for start, end, line in code.co_lines():
        if start <= offset < end and line:
            return line
    return code.co_firstlineno
