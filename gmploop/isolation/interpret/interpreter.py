"""Interprets one call of one function on abstract values.

Locals and the stack follow the flow of control. Each operation of `bytecode` is the method of
`Frame` with that name after `do_`.
"""

from __future__ import annotations

import opcode
from collections.abc import Callable, Hashable
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import (
    NOTHING,
    NULL,
    SCALAR,
    Arguments,
    Cell,
    Closure,
    Constant,
    Literal,
    Own,
    Value,
    Variable,
    join,
    only,
)
from gmploop.isolation.facts import bytecode, survey
from gmploop.isolation.interpret import (
    assignments,
    attributes,
    calls,
    imports,
    live,
    lookup,
    operations,
    special_methods,
)
from gmploop.isolation.rules import Look, Rule

State = tuple[list[Value], list[Value]]
"""The variables and the stack."""

_LONGEST_CODE = 150_000
"""In bytes. Merely decoding more would take most of an analysis's time."""
_STORE_NAME = opcode.opmap["STORE_NAME"]
_DEFAULTS, _KEYWORD_DEFAULTS, _CELLS = 1, 2, 8
"""CPython's flags for the parts of a new function."""


class Frame:
    def __init__(self, analysis: Analysis, function: Closure, context: Hashable) -> None:
        self.analysis = analysis
        self.function = function
        self.code = function.code
        self.context = context
        """Tells the objects that this call makes from those of the function's other callers."""
        if len(self.code.co_code) > _LONGEST_CODE:
            analysis.too_large()
        self.program = bytecode.decode(self.code)
        self.offset = 0
        self.variables: list[Value] = []
        self.stack: list[Value] = []
        self.returned = self.yielded = self.ever_stored = NOTHING
        self.at_yields = NOTHING
        """All that the frame holds while it is a suspended generator."""
        self.cells: dict[int, Value] = {}
        """By slot, the `Variable` atoms of the cells and free variables."""
        self.names: dict[str, Value] | None = None
        """What the body of a class has defined so far."""
        self._stored: list[tuple[int, Value]] = []
        """All that this block has assigned, since an exception may leave it at any point."""
        self._states: dict[int, State] = {}
        """What each block may start with. When that grows, the block is pending again."""
        self._pending: set[int] = set()
        names = self.program.variables
        for name in self.code.co_cellvars:
            variable = analysis.atom(Variable, (context, name), cell=Cell())
            self.cells[names.index(name)] = only(variable)
        self.cells.update(enumerate(function.cells, len(names) - len(function.cells)))

    def run(self, variables: list[Value]) -> None:
        analysis = self.analysis
        self.variables = variables + [NOTHING] * (len(self.program.variables) - len(variables))
        for slot in self.cells:
            if self.variables[slot]:
                self.stack.append(self.variables[slot])
                self.do_store_cell(slot)
        analysis.codes[id(self.code)] = self.code
        analysis.packages[survey.package_of(self.function.namespace)] = None
        analysis.frames.append(self)
        self._flow(0, self.variables, [])
        while self._pending:
            start = min(self._pending)
            self._pending.remove(start)
            self._run_block(self.program.blocks[start], *self._states[start])
        analysis.frames.pop()

    def _run_block(self, block: bytecode.Block, variables: list[Value], stack: list[Value]) -> None:
        self.analysis.spend(len(block.instructions) + len(variables) // 16)
        self.variables, self.stack, self._stored = variables.copy(), stack.copy(), []
        meanings = self.analysis.operations or OPERATIONS
        for name, argument, self.offset in block.instructions:
            if meanings[name](self, argument):
                break
        else:
            if block.following is not None:
                self._flow(block.following, self.variables, self.stack)
        if block.handler is not None:
            target, depth, pushes_offset = block.handler
            variables = variables.copy()
            for slot, value in self._stored:
                variables[slot] |= value
            pushed = [SCALAR] * pushes_offset + [self.analysis.caught()]
            for each in (stack, self.stack):
                if len(each) >= depth:
                    self._flow(target, variables, each[:depth] + pushed)

    def _flow(self, target: int, variables: list[Value], stack: list[Value]) -> None:
        """Let control reach a block with this state."""
        known = self._states.get(target)
        if known is None:
            state = variables.copy(), stack.copy()
        else:
            if len(stack) != len(known[1]):
                self.do_unknown("bytecode with an uneven stack")
            union = frozenset.union
            state = list(map(union, known[0], variables)), list(map(union, known[1], stack))
        if state != known:
            self._states[target] = state
            self._pending.add(target)

    def _take(self, count: int) -> list[Value]:
        start = len(self.stack) - count
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def _change_top(self, operation: Callable[..., Value], *arguments: object) -> None:
        self.stack[-1] = operation(self.analysis, self.stack[-1], *arguments)

    def _holdings(self) -> Value:
        self.analysis.spend(len(self.variables) // 16)
        return join((*self.variables, *self.stack, *self.cells.values()))

    def do_unknown(self, what: str) -> None:
        self.analysis.refuse(what, f"uses {what}, which the analysis does not follow")

    # The stack and the variables.

    def do_pop(self, count: int) -> None:
        del self.stack[-count:]

    def do_copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def do_swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def do_null(self, _: None) -> None:
        self.stack.append(NULL)

    def do_scalar(self, _: None) -> None:
        self.stack.append(SCALAR)

    def do_caught(self, _: None) -> None:
        self.stack.append(self.analysis.caught())

    def do_constant(self, target: object) -> None:
        if type(target) is type(self.code):
            self.stack.append(only(self.analysis.constant(target)))
        else:
            self.stack.append(live.constant(self.analysis, target, "a constant"))

    def do_load(self, slot: int) -> None:
        value = self.variables[slot]
        self.stack.append(value | self.cells[slot] if slot in self.cells else value)

    def do_store(self, slot: int) -> None:
        self.variables[slot] = value = self.stack.pop()
        self._stored.append((slot, value))
        self.ever_stored |= value

    def contents(self, slot: int) -> Value:
        if slot not in self.cells:
            return self.variables[slot]
        return join(
            each.load() if each.load else self.analysis.read(each.cell)
            for each in self.cells[slot]
            if type(each) is Variable
        )

    def do_load_cell(self, slot: int) -> None:
        self.stack.append(self.contents(slot))

    def do_store_cell(self, slot: int) -> None:
        value, name = self.stack.pop(), self.program.variables[slot]
        for each in self.cells[slot]:
            assert type(each) is Variable
            assignments.put_variable(self.analysis, each, name, value)

    def do_delete_cell(self, slot: int) -> None:
        self.stack.append(NOTHING)
        self.do_store_cell(slot)

    def do_global(self, name: str) -> None:
        own = self.names and self.names.get(name)
        self.stack.append(own or live.global_name(self.analysis, self.function.namespace, name))

    def do_store_global(self, name: str) -> None:
        if self.names is not None and self.code.co_code[self.offset] == _STORE_NAME:
            self.names[name] = self.stack.pop()
        else:
            assignments.put_global(self.analysis, self.function.namespace, name, self.stack)

    def do_import(self, argument: tuple[str, int, object]) -> bool:
        module = imports.module(self.analysis, self.function.namespace, *argument)
        self.stack.append(module or NOTHING)
        return module is None

    def do_import_from(self, name: str) -> None:
        self.stack.append(attributes.get(self.analysis, self.stack[-1], name))

    # Control. A true result ends the block.

    def do_jump(self, argument: tuple[int]) -> bool:
        if argument[0] <= self.offset:
            self.analysis.tiny = False
        self._flow(argument[0], self.variables, self.stack)
        return True

    def _branch(self, target: tuple[int], outcomes: set[bool], wanted: bool) -> bool:
        """Follow a conditional jump if it may be taken, and say whether it always is."""
        if outcomes != {not wanted}:
            self.do_jump(target)
        return outcomes == {wanted}

    def do_jump_if_true(self, target: tuple[int]) -> bool:
        return self._branch(target, operations.truth(self.analysis, self.stack.pop()), True)

    def do_jump_if_false(self, target: tuple[int]) -> bool:
        return self._branch(target, operations.truth(self.analysis, self.stack.pop()), False)

    def _is_none(self) -> set[bool]:
        value = self.stack.pop()
        if all(type(atom) is Literal for atom in value):
            return {atom in self.analysis.literal(None) for atom in value}
        return {True, False}

    def do_jump_if_none(self, target: tuple[int]) -> bool:
        return self._branch(target, self._is_none(), True)

    def do_jump_if_some(self, target: tuple[int]) -> bool:
        return self._branch(target, self._is_none(), False)

    def do_loop(self, argument: tuple[int, int, bool]) -> None:
        target, depth, drops_iterator = argument
        self.stack.append(operations.elements(self.analysis, self.stack[-depth]))
        self._flow(target, self.variables, self.stack[:-2] if drops_iterator else self.stack)

    def do_return(self, _: None) -> bool:
        self.returned |= self.stack.pop()
        return True

    def do_raise(self, count: int) -> bool:
        operations.throw(self.analysis, join(self._take(count)))
        return True

    def do_reraise(self, _: None) -> bool:
        return True

    def do_yield(self, _: None) -> None:
        self.at_yields |= self._holdings()
        self.yielded |= self.stack[-1]
        self.stack[-1] = self.analysis.read(self.analysis.sent) | SCALAR

    def do_yield_from(self, _: None) -> None:
        self.at_yields |= self._holdings()
        source = self.stack[-1]
        self.yielded |= operations.elements(self.analysis, source)
        self.stack[-1] = SCALAR
        for atom in source:
            if type(atom) is Own and atom.kind is kinds.GENERATOR:
                self.stack[-1] |= self.analysis.read(self.analysis.field(atom, "returned"))
            elif atom.cls and attributes.special(self.analysis, atom, "__iter__"):
                self.stack[-1] |= self.analysis.read(self.analysis.error.items)

    def do_await(self, _: None) -> None:
        self.analysis.needs_object(self.stack[-1], "awaits")
        awaited = self.stack.pop()
        self.analysis.write(self.analysis.waiting, self._holdings())
        for atom in awaited:
            # A coroutine's result, unlike a future's, comes without a wait once it is there.
            if type(atom) is Own and atom.kind is kinds.COROUTINE:
                self.analysis.write(self.analysis.waiting, self.analysis.read(atom.given))
            else:
                self.analysis.write(self.analysis.waiting, only(atom))
        self.stack.append(operations.wait(self.analysis, awaited))

    def do_await_next(self, _: None) -> None:
        self.analysis.needs_object(self.stack[-1], "awaits")
        self.analysis.write(self.analysis.waiting, self._holdings())
        self.stack.append(operations.async_elements(self.analysis, self.stack[-1]))

    def do_exit_with_error(self, depth: int) -> None:
        error = self.analysis.caught()
        arguments = Arguments((lookup.type_of(self.analysis, error), error, SCALAR))
        self.stack.append(calls.call(self.analysis, self.stack[-depth], arguments))

    # Attributes and calls.

    def do_attribute(self, name: str) -> None:
        self._change_top(attributes.get, name)

    def do_method(self, name: str) -> None:
        if not attributes.only_reads(name):
            self.analysis.needs_object(self.stack[-1], f"calls .{name} of")
        if self._is_sent_away(self.stack[-3:-1]):
            self._change_top(attributes.get_coroutine_method, name)
        else:
            self._change_top(attributes.get, name, True)

    def do_special(self, name: str) -> None:
        self.analysis.needs_object(self.stack[-1], "enters")
        self._change_top(operations.context_method, name)

    def do_set_attribute(self, name: str) -> None:
        value, owner = self._take(2)
        self.analysis.needs_object(owner, "changes")
        assignments.put(self.analysis, owner, name, value)

    def do_delete_attribute(self, name: str) -> None:
        self.analysis.needs_object(self.stack[-1], "changes")
        assignments.put(self.analysis, self.stack.pop(), name, None)

    def do_super(self, name: str) -> None:
        function, *arguments = self._take(3)
        self.stack.append(calls.call(self.analysis, function, Arguments(tuple(arguments))))
        self.do_attribute(name)

    def _call(self, arguments: Arguments) -> None:
        function, other = self._take(2)
        if function == NULL:
            function = other
        elif other != NULL:
            arguments = arguments.after(other)
        call = calls.send_away if self._is_sent_away(self.stack[-2:]) else calls.call
        self.stack.append(call(self.analysis, function, arguments))

    def _is_sent_away(self, below: list[Value]) -> bool:
        """Whether what lies above these slots is the first argument of `go` or `at_home`."""
        callees = join(below) - NULL
        if len(callees) != 1 or NULL not in below:
            return False
        (callee,) = callees
        rule = catalogue.rule_for(callee.target) if type(callee) is Constant else None
        return type(rule) is Rule and rule.sends_away

    def do_call(self, argument: tuple[int, tuple[str, ...]]) -> None:
        count, names = argument
        keywords = dict(zip(names, self._take(len(names)), strict=True)) if names else {}
        self._call(Arguments(tuple(self._take(count - len(names))), keywords))

    def do_call_unpacked(self, has_keywords: bool) -> None:
        named = operations.pairs(self.analysis, self.stack.pop())[1] if has_keywords else NOTHING
        self._call(operations.spread(self.analysis, self.stack.pop(), named))

    def do_make_function(self, _: None) -> None:
        (code,) = self.stack.pop()
        assert type(code) is Constant
        parts = {"code": code.target, "namespace": self.function.namespace, "defaults": Cell()}
        self.stack.append(only(self.analysis.atom(Closure, self.analysis.site(), **parts)))

    def do_function_attribute(self, flag: int) -> None:
        value = self.stack.pop(-2)
        (function,) = self.stack[-1]
        assert type(function) is Closure
        if flag == _CELLS:
            function.cells = tuple(
                frozenset(atom for atom in part if type(atom) is Variable)
                for part in operations.spread(self.analysis, value).positional
            )
        elif flag in (_DEFAULTS, _KEYWORD_DEFAULTS):
            self.analysis.write(function.defaults, operations.contents(self.analysis, value))

    # Operators.

    def do_binary(self, argument: tuple[str, bool]) -> None:
        self._change_top(operations.binary, self.stack.pop(), *argument)

    def do_unary(self, name: str) -> None:
        self._change_top(operations.unary, name)

    def do_compare(self, _: None) -> None:
        self._change_top(operations.compare, self.stack.pop())

    def do_contains(self, _: None) -> None:
        item, container = self._take(2)
        self.stack.append(operations.contains(self.analysis, container, item))

    def do_is(self, _: int) -> None:
        self.stack[-2:] = [SCALAR]

    def do_truth(self, negated: bool) -> None:
        outcomes = operations.truth(self.analysis, self.stack[-1])
        self.stack[-1] = join(self.analysis.literal(each != negated) for each in sorted(outcomes))

    def do_format(self, count: int) -> None:
        special_methods.look(self.analysis, join(self._take(count)), Look.TEXT)
        self.stack.append(SCALAR)

    def do_get_item(self, _: None) -> None:
        self._change_top(operations.get_item, self.stack.pop())

    def do_set_item(self, _: None) -> None:
        value, container, key = self._take(3)
        self.analysis.needs_object(container, "changes")
        operations.set_item(self.analysis, container, key, value)

    def do_delete_item(self, _: None) -> None:
        container, key = self._take(2)
        self.analysis.needs_object(container, "changes")
        operations.set_item(self.analysis, container, key, None)

    # Containers.

    def do_build_tuple(self, count: int) -> None:
        self.stack.append(self.analysis.record(*self._take(count)))

    def do_build_list(self, count: int) -> None:
        self.stack.append(self.analysis.container(join(self._take(count))))

    def do_freeze(self, _: None) -> None:
        self.stack[-1] = self.analysis.frozen(operations.elements(self.analysis, self.stack[-1]))

    def do_build_set(self, count: int) -> None:
        self.do_build_list(count)
        special_methods.look(self.analysis, self.stack[-1], Look.COMPARE)

    def do_build_dict(self, count: int) -> None:
        parts = self._take(2 * count)
        self.stack.append(operations.display(self.analysis, parts[::2], parts[1::2]))

    def do_build_record(self, count: int) -> None:
        self.stack.append(self.analysis.dictionary(SCALAR, join(self._take(count))))

    def do_build_slice(self, count: int) -> None:
        self.stack.append(operations.make_slice(self.analysis, join(self._take(count))))

    def do_append(self, depth: int) -> None:
        value = self.stack.pop()
        operations.add(self.analysis, self.stack[-depth], value)

    def do_add(self, depth: int) -> None:
        special_methods.look(self.analysis, self.stack[-1], Look.COMPARE)
        self.do_append(depth)

    def do_extend(self, depth: int) -> None:
        self._change_top(operations.elements)
        self.do_append(depth)

    def do_add_all(self, depth: int) -> None:
        self._change_top(operations.elements)
        self.do_add(depth)

    def do_put(self, depth: int) -> None:
        key, value = self._take(2)
        operations.set_item(self.analysis, self.stack[-depth], key, value)

    def do_merge(self, depth: int) -> None:
        self.stack += operations.pairs(self.analysis, self.stack.pop())
        self.do_put(depth)

    def do_unpack(self, count: int) -> None:
        self.stack += reversed(operations.unpack(self.analysis, self.stack.pop(), count))

    def do_unpack_starred(self, counts: tuple[int, int]) -> None:
        element = operations.elements(self.analysis, self.stack.pop())
        rest = self.analysis.container(element)
        self.stack += [element] * counts[1] + [rest] + [element] * counts[0]

    def do_match_keys(self, _: None) -> None:
        keys = operations.elements(self.analysis, self.stack[-1])
        found = calls.call_method(self.analysis, self.stack[-2], "get", keys, SCALAR)
        self.stack.append(self.analysis.container(found) | SCALAR)

    def do_match_class(self, argument: tuple[int, tuple[str, ...]]) -> None:
        self._change_top(attributes.match_class, self.stack.pop(), *argument)


Operation = Callable[[Frame, Any], bool | None]
OPERATIONS: dict[str, Operation] = {
    name.removeprefix("do_"): method for name, method in vars(Frame).items() if name[:3] == "do_"
}
