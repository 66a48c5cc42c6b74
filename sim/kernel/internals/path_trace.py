"""Records which bytecode a run executes, and decides whether that code could ever take another path."""

import dis
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType

from sim.kernel.context import Loop, thread_state

_TOOL_ID = 4  # `sys.monitoring` assigns no purpose to this id.
_EVENTS = sys.monitoring.events
_TRACED_EVENTS = (_EVENTS.INSTRUCTION, _EVENTS.BRANCH_RIGHT)
_FLAG_METHODS = ("is_set", "done", "cancelled", "locked", "empty", "wait")
_INFINITE_ITERATORS = ("count", "cycle")
_CONVERSIONS = {"TO_BOOL", "EXTENDED_ARG"}


class PathTrace:
    """The instructions and branch directions that the threads of `loop` execute in the files that `is_traced` accepts.

    Each is reported once, so the traced code runs at almost full speed. Raise `ValueError` if another
    trace is active in the process.
    """

    def __init__(self, loop: Loop, is_traced: Callable[[str], bool]) -> None:
        sys.monitoring.use_tool_id(_TOOL_ID, "sim")
        self.events: set[tuple[CodeType, int, int]] = set()
        self._loop = loop
        self._is_traced = is_traced
        for event in _TRACED_EVENTS:
            sys.monitoring.register_callback(_TOOL_ID, event, partial(self._record, event))
        sys.monitoring.set_events(_TOOL_ID, sum(_TRACED_EVENTS))
        sys.monitoring.restart_events()

    def _record(self, event: int, code: CodeType, offset: int, *destination: int) -> object:
        if self._is_traced(code.co_filename):
            if thread_state.loop is not self._loop:
                return None
            self.events.add((code, offset, event))
        return sys.monitoring.DISABLE

    def stop(self) -> None:
        """Stop recording."""
        sys.monitoring.free_tool_id(_TOOL_ID)

    def _has_event(self, code: CodeType, instruction: dis.Instruction, event: int) -> bool:
        offsets = [instruction.offset, instruction.start_offset]  # They differ after an EXTENDED_ARG.
        if instruction.opname == "FOR_ITER" and event == _EVENTS.BRANCH_RIGHT:
            offsets = [instruction.argval + 2]  # The POP_ITER after the loop reports exhaustion.
        return any((code, offset, event) in self.events for offset in offsets)

    def _rejoins(self, code: CodeType, instructions: list[dis.Instruction], offset: int) -> bool:
        """Return True if the path from `offset` reaches executed code through jumps alone."""
        for instruction in instructions:
            if instruction.offset < offset:
                continue
            if self._has_event(code, instruction, _EVENTS.INSTRUCTION):
                return True
            if instruction.opname in ("JUMP_FORWARD", "JUMP_BACKWARD"):
                return (code, instruction.argval, _EVENTS.INSTRUCTION) in self.events
            if instruction.opname not in ("NOT_TAKEN", "NOP", "EXTENDED_ARG"):
                break
        return False

    def is_periodic(self, suspended_code: set[CodeType], has_timeouts: bool) -> bool:
        """Return True if no counter, clock or iterator can lead the recorded code onto a new path.

        Every executed branch must have gone both ways, or test only flags that the code never assigns, or have
        no new code on its other side. The last is not enough if `has_timeouts`, because omitting a step could
        let a timeout expire. A function in `suspended_code` must not both loop and return, because then one call
        may be in a long loop whose exit was recorded for another.
        """
        assigned_names: set[object] = set()
        flag_names: set[object] = set()
        # Disassembly is slow, and most traces fail within a few functions.
        for code in {code for code, _, _ in self.events}:
            instructions, opnames = list(dis.get_instructions(code)), set()
            for index, instruction in enumerate(instructions):
                if not self._has_event(code, instruction, _EVENTS.INSTRUCTION):
                    continue
                opnames.add(instruction.opname)
                if instruction.opname.startswith("STORE_"):
                    assigned_names.update(_get_names(instruction))
                elif (names := self._find_flags(code, instructions, index, has_timeouts)) is None:
                    return False
                else:
                    flag_names.update(names)
            if code in suspended_code and {"JUMP_BACKWARD", "RETURN_VALUE"} <= opnames:
                return False
            if not assigned_names.isdisjoint(flag_names):
                return False
        return True

    def _find_flags(
        self, code: CodeType, instructions: list[dis.Instruction], index: int, has_timeouts: bool
    ) -> list[object] | None:
        """Return the names that must stay constant to keep the instruction at `index` from leading to new code,
        or None if it could lead there regardless.
        """
        instruction = instructions[index]
        if instruction.opname == "FOR_ITER" or instruction.opname.startswith("POP_JUMP_IF"):
            is_two_way = self._has_event(code, instruction, _EVENTS.BRANCH_RIGHT) and self._has_event(
                code, instructions[index + 1], _EVENTS.INSTRUCTION
            )
            is_optional_step = instruction.opname != "FOR_ITER" and all(
                self._rejoins(code, instructions, offset)
                for offset in (instruction.argval, instruction.end_offset)
            )
            if not (is_two_way or (is_optional_step and not has_timeouts)):
                return _find_tested_names(instructions[: index + 1])
        elif instruction.opname in ("COMPARE_OP", "CONTAINS_OP"):
            next_instruction = next(
                each for each in instructions[index + 1 :] if each.opname not in _CONVERSIONS
            )
            if not next_instruction.opname.startswith("POP_JUMP_IF"):  # Other code acts on the result.
                return None
        return []


def _get_names(instruction: dis.Instruction) -> tuple[object, ...]:
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _find_tested_names(instructions: list[dis.Instruction]) -> list[object] | None:
    """Return the names in the flag that the branch at the end of `instructions` tests: none for an exception or
    an infinite iterator. Return None for any other test.
    """
    *preceding_instructions, branch = [each for each in instructions if each.opname not in _CONVERSIONS]
    if preceding_instructions[-1].opname in ("CHECK_EXC_MATCH", "WITH_EXCEPT_START"):
        return []
    # The operand is the shortest sequence that starts with a load and pushes everything that the branch consumes.
    operand: list[dis.Instruction] = []
    missing_count = 1
    if branch.opname == "FOR_ITER" and preceding_instructions[-1].opname == "GET_ITER":
        preceding_instructions.pop()
    while preceding_instructions and missing_count > 0:
        operand.insert(0, instruction := preceding_instructions.pop())
        missing_count -= dis.stack_effect(instruction.opcode, instruction.arg)
    if branch.opname == "FOR_ITER":
        names = [each.argval for each in operand if each.argval != "itertools"]
        return [] if names[0] in _INFINITE_ITERATORS and operand[-1].opname.startswith("CALL") else None
    if operand[-1].opname == "CALL" and any(each.argval in _FLAG_METHODS for each in operand):
        operand.pop()
    if not all(each.opname.startswith("LOAD_") for each in operand):
        return None
    return [name for each in operand for name in _get_names(each)]
