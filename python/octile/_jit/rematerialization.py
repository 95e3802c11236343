"""Moves the elements of a tile of indices by computing them afresh, in their new places.

A gather would do too, but through shared memory, and it would hide which offsets are consecutive.
"""

import functools

from octile._jit.ir import Value, builder


def has_formula(value: Value) -> bool:
    return value.name in builder().formulas


def evaluated_at(value: Value, row: Value, column: Value) -> Value:
    """The elements of `value` at those indices. The result may need to be broadcast."""
    code = builder()

    @functools.cache
    def visit(value: Value, row: Value, column: Value) -> Value:
        if value.shape == (1, 1):
            return value
        function, operands, _ = code.formulas[value.name]
        if function == "iota":
            return row if value.shape[0] > 1 else column
        if function == "transpose":
            return visit(operands[0], column, row)
        moved = [visit(operand, row, column) for operand in operands]
        if function == "broadcast":
            return moved[0]
        shape = max(x.shape[0] for x in moved), max(x.shape[1] for x in moved)
        return code.apply(function, moved, value.element, shape)

    return visit(value, row, column)
