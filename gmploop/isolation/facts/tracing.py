"""Traces the operands of a code object back to the expressions that gave them, in one pass."""

from collections import defaultdict
from itertools import zip_longest
from types import CodeType
from typing import Any

from gmploop.isolation.facts import bytecode

Expression = tuple[Any, ...]
"""A word, such as "global", "attribute" or "call", and then the parts."""

UNKNOWN: Expression = ("unknown",)
_NULL: Expression = ("null",)

# For the other operations, how many values each takes and how many it gives. `n` is its argument.
_LOOKS: dict[str, tuple[Any, int]] = {
    "pop": ("n", 0), "format": ("n", 1), "build_slice": ("n", 1), "raise": ("n", 0),
    "binary": (2, 1), "compare": (2, 1), "contains": (2, 1), "is": (2, 1), "match_class": (2, 1),
    "unary": (1, 1), "truth": (1, 1), "merge": (1, 0), "await": (1, 1), "special": (1, 1),
    "scalar": (0, 1), "caught": (0, 1), "await_next": (0, 1), "exit_with_error": (0, 1),
    "match_keys": (0, 1), "delete_cell": (0, 0), "jump": (0, 0), "reraise": (0, 0),
    "jump_if_true": (1, 0), "jump_if_false": (1, 0), "jump_if_none": (1, 0), "jump_if_some": (1, 0),
}  # fmt: skip
_KEEPS: dict[str, tuple[Any, int]] = {
    "build_list": ("n", 1), "build_set": ("n", 1), "build_record": ("n", 1), "put": (2, 0),
    "append": (1, 0), "add": (1, 0), "extend": (1, 0), "add_all": (1, 0), "freeze": (1, 1),
    "return": (1, 0), "yield": (1, 1), "yield_from": (1, 1),
}  # fmt: skip
_DEFAULTS = (1, 2)


def _either(first: Expression | None, second: Expression | None) -> Expression:
    if first is None or second is None or first is second:
        return first or second or UNKNOWN
    return "either", [first, second]


class Trace:
    def __init__(self, code: CodeType) -> None:
        self.events: list[tuple[int, Expression]] = []
        """By offset: the stores, the calls, and the values that are put where others find them."""
        self.values: dict[str, list[Expression]] = defaultdict(list)
        """All that is assigned to each name."""
        self.owners: dict[str, list[Expression]] = defaultdict(list)
        """All that each attribute is taken from."""
        self._code, self._program = code, bytecode.decode(code)
        self._stack: list[Expression] = []
        self._offset = 0
        self._entries: dict[int, list[Expression]] = {}
        for start, block in self._program.blocks.items():
            self._stack, name = self._entries.pop(start, []), ""
            for name, argument, self._offset in block.instructions:
                self._step(name, argument)
                if name in bytecode.JUMPS and name != "loop":
                    self._flow(argument[0])
            if block.following is not None and name not in bytecode.ENDS:
                self._flow(block.following)

    def defines_method(self, code: CodeType) -> bool:
        """Whether this is a class's body, which defines that function without a decorator."""
        values = self.values.get(code.co_name, ())
        return bytecode.is_class_body(self._code) and any(each[0] == "function" for each in values)

    def _flow(self, target: int) -> None:
        """Only the top of a stack matters, so stacks are lined up from there."""
        pairs = zip_longest(reversed(self._entries.get(target, [])), reversed(self._stack))
        self._entries[target] = [_either(*pair) for pair in pairs][::-1]

    def _take(self, count: int) -> list[Expression]:
        taken = [self._stack.pop() if self._stack else UNKNOWN for _ in range(count)]
        return taken[::-1]

    def _note(self, *event: Any) -> None:
        self.events.append((self._offset, event))

    def _keep(self, values: list[Expression]) -> None:
        for value in values:
            if value[0] not in ("constant", "unknown"):
                self._note("escape", value)

    def _call(self, given: list[Expression], named: dict[str, Expression]) -> None:
        function, other = self._take(2)
        call = "call", other if function is _NULL else function, given, named
        if function is not _NULL and other is not _NULL:  # A decorator, or a comprehension.
            given.insert(0, other)
        self._note(*call)
        self._stack.append(call)

    def _step(self, name: str, argument: Any) -> None:
        stack, take = self._stack, self._take
        match name:
            case "constant" | "global":
                stack.append((name, argument))
            case "import":
                stack.append((name, *argument))
            case "null":
                stack.append(_NULL)
            case "load" | "load_cell":
                stack.append(("variable", self._program.variables[argument]))
            case "store" | "store_cell":
                (value,) = take(1)
                self.values[self._program.variables[argument]].append(value)
                self._keep([value] if name == "store_cell" else [])
            case "store_global":
                (value,) = take(1)
                self.values[argument].append(value)
                self._note(name, argument)
                self._keep([value] if bytecode.is_function(self._code) else [])
            case "attribute" | "method":
                stack.append(("attribute", *take(1), argument))
                self.owners[argument].append(stack[-1][1])
            case "import_from":
                stack += [module := take(1)[0], ("attribute", module, argument)]
            case "super":
                function, _, _ = take(3)
                stack.append(("attribute", ("call", function, [], {}), argument))
            case "set_attribute" | "delete_attribute":
                self._note("set_attribute", *take(1), argument)
                self._keep(take(name == "set_attribute"))
            case "set_item" | "delete_item":
                container, key = take(2)
                self._note("set_item", container, key)
                self._keep([key, *take(name == "set_item")])
            case "get_item":
                stack.append(("item", *take(2)))
            case "loop":
                items = take(argument[1])
                self._flow(argument[0])
                stack += [*items, ("item", items[0], UNKNOWN)]
            case "unpack" | "unpack_starred":
                count = argument if name == "unpack" else sum(argument) + 1
                stack += [("item", *take(1), UNKNOWN)] * count
            case "build_tuple":
                stack.append(("either", take(argument)))
            case "build_dict":
                self._keep(take(2 * argument))
                stack.append(UNKNOWN)
            case "copy":
                values = take(argument)
                stack += [*values, values[0]]
            case "swap":
                first, *middle, last = take(argument)
                stack += [last, *middle, first]
            case "call":
                count, names = argument
                named = dict(zip(names, take(len(names)), strict=True))
                self._call(take(count - len(names)), named)
            case "call_unpacked":
                take(argument)
                self._call([("item", *take(1), UNKNOWN)], {})
            case "make_function":
                stack.append(("function", *take(1)))
            case "function_attribute":
                value, function = take(2)
                self._keep([value] if argument in _DEFAULTS else [])
                stack.append(function)
            case _ if name in _LOOKS or name in _KEEPS:
                count, results = _LOOKS.get(name) or _KEEPS[name]
                values = take(argument if count == "n" else count)
                self._keep(values if name in _KEEPS else [])
                if name == "binary" and argument == ("or", True):  # `namespace |= values`
                    self._note("set_item", values[0], UNKNOWN)
                stack += [UNKNOWN] * results
            case _:
                self._keep(take(len(stack)))
