"""Walks a function's syntax tree. Python computes what is constant, and tensors emit the rest."""

import ast
import builtins
import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from octile._jit import arithmetic, control, debugging, dtypes
from octile._jit.captures import Getter
from octile._jit.control import Names, Range, Unusable
from octile._jit.dtypes import Number, constexpr, dtype, unwrap
from octile._jit.errors import CompilationError, StaticAssertionFailure, lacking
from octile._jit.ir import builder
from octile._jit.pointer import is_true
from octile._jit.source import Source, last_word
from octile._jit.structure import Compound
from octile._jit.tensor import Tile, as_tensor, tensor

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda x: ~is_true(x) if isinstance(x, Tile) else not x,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, among: x in among,
    ast.NotIn: lambda x, among: x not in among,
}
_RESULT = "the result"  # a name that no program can use


def _on_tensors_too(plain: Callable[..., Any], pairwise: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any, **options: Any) -> Any:
        if not any(isinstance(value, Tile) for value in values):
            return plain(*values, **options)
        if len(values) < 2:
            raise TypeError(
                f"{plain.__name__} compares several values; tl.{plain.__name__} reduces"
            )
        return functools.reduce(functools.partial(pairwise, **options), values)

    return apply


def _isinstance(value: Any, kinds: Any) -> bool:
    """Constants are kept unwrapped, but each is a `tl.constexpr`."""
    is_constant = not isinstance(value, Tile | Compound | tuple)
    return isinstance(value, kinds) or (is_constant and issubclass(constexpr, kinds))


_BUILTINS: dict[Any, Callable[..., Any]] = {
    builtins.range: Range,
    builtins.isinstance: _isinstance,
    builtins.list: tuple,
    builtins.min: _on_tensors_too(min, arithmetic.minimum),
    builtins.max: _on_tensors_too(max, arithmetic.maximum),
    builtins.print: debugging.device_print,
    dtype: dtypes.named,
}


def inline(source: Source, arguments: Names) -> Any:
    """Emits a function's body, and returns its result."""
    return _Translator(source, arguments).block(source.tree.body)


def call(source: Source, arguments: Iterable[Any], named: Names) -> Any:
    builder()  # which raises if no kernel is being compiled
    bound = source.signature.bind(*arguments, **named)
    bound.apply_defaults()
    return inline(source, dict(bound.arguments))


def _assigned(value: Any) -> Any:
    """A number that is given a name becomes a tensor, unless the name is marked `constexpr`."""
    if type(value) is tuple:
        return tuple(map(_assigned, value))
    return as_tensor(value) if isinstance(value, Number) else value


def _known_truth(condition: Any) -> bool | None:
    if not isinstance(condition, Tile):
        return bool(condition)
    known = condition.constant if isinstance(condition, tensor) else None
    return None if known is None else bool(known)


def _returns(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Return) for inner in ast.walk(node))


def _construct(node: ast.AST) -> str:
    if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef):
        return f"`{ast.unparse(node).split()[0].rstrip(':')}` in a kernel"
    return f"Python's {type(node).__name__} in a kernel"


class _Translator:
    def __init__(self, source: Source, names: Names) -> None:
        self._source = source
        self._names = names
        self._loops = 0

    @contextlib.contextmanager
    def _at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """What is emitted or goes wrong within belongs to the node's line."""
        code, source = builder(), self._source
        outer = code.where
        code.locate(source.file, node.lineno)
        try:
            yield
        except CompilationError:
            raise
        except Exception as error:
            kind = StaticAssertionFailure if isinstance(error, AssertionError) else CompilationError
            place = f"{source.file}:{node.lineno}: in {source.name}"
            raise kind(f"{place}: {error}\n    {source.line(node.lineno)}") from error
        finally:
            code.where = outer

    # ---- Statements ----

    def block(self, statements: Sequence[ast.stmt]) -> Any:
        """Returns what they return."""
        for number, statement in enumerate(statements):
            with self._at(statement):
                if isinstance(statement, ast.Return):
                    if self._loops:
                        raise lacking("`return` in a loop, as Triton does")
                    return statement.value and self._value(statement.value)
                if isinstance(statement, ast.If) and _returns(statement) and not self._loops:
                    return self._if_that_returns(statement, statements[number + 1 :])
                self._run(statement)
        return None

    def _run(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = _assigned(self._value(value))
                for target in targets:
                    self._bind(target, result)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                result = self._value(value)
                is_constant = last_word(annotation) == "constexpr"
                self._bind(target, result if is_constant else _assigned(result))
            case ast.AugAssign(target, op, value):
                result = _OPERATORS[type(op)](self._value(target), self._value(value))
                self._bind(target, _assigned(result))
            case ast.If():
                self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(orelse=[]):
                self._while(node)
            case ast.For() | ast.While():
                raise lacking("a loop's `else`")
            case ast.Assert(test, message):
                debugging.device_assert(self._value(test), self._value(message) if message else "")
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise lacking(_construct(node))

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._names[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                values = list(value)
                if len(values) != len(targets):
                    raise ValueError(f"cannot unpack {len(values)} values into {len(targets)}")
                for inner, part in zip(targets, values, strict=True):
                    self._bind(inner, part)
            case _:
                raise lacking(f"assignment to {ast.unparse(target)}, which is no plain name")

    def _with(self, names: Names, work: Callable[[], Any]) -> tuple[Any, Names]:
        """Does `work` on a copy of `names`. Returns its result, and the names as it leaves them."""
        outer, self._names = self._names, dict(names)
        try:
            return work(), self._names
        finally:
            self._names = outer

    def _after(self, names: Names, statements: Sequence[ast.stmt]) -> Names:
        return self._with(names, lambda: self.block(statements))[1]

    def _if(self, node: ast.If) -> None:
        condition = self._value(node.test)
        if (known := _known_truth(condition)) is not None:
            self.block(node.body if known else node.orelse)
            return
        self._names = control.branch(
            condition,
            lambda: self._after(self._names, node.body),
            lambda: self._after(self._names, node.orelse),
        )

    def _if_that_returns(self, node: ast.If, rest: Sequence[ast.stmt]) -> Any:
        """The IR has no jumps, so the rest of the function goes on each side that reaches it."""
        return self._choice(
            self._value(node.test),
            lambda: self.block([*node.body, *rest]),
            lambda: self.block([*node.orelse, *rest]),
        )

    def _choice(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if (known := _known_truth(condition)) is not None:
            return then() if known else otherwise()
        result = control.branch(
            condition,
            lambda: {_RESULT: self._with(self._names, then)[0]},
            lambda: {_RESULT: self._with(self._names, otherwise)[0]},
        )[_RESULT]
        if isinstance(result, Unusable):
            raise TypeError(f"{_RESULT} {result.reason}")
        return result

    def _for(self, node: ast.For) -> None:
        def turn(names: Names, index: tensor) -> Names:
            _, indexed = self._with(names, lambda: self._bind(node.target, index))
            # As in Triton, the index hides an outer name only while the loop lasts.
            hidden = {name: old for name, old in names.items() if indexed[name] is not old}
            return self._after(indexed, node.body) | hidden

        items = self._value(node.iter)
        self._loops += 1
        if isinstance(items, Range):
            self._names = control.for_loop(items, self._names, turn)
        else:
            for item in items:
                self._bind(node.target, unwrap(item))
                self.block(node.body)
        self._loops -= 1

    def _while(self, node: ast.While) -> None:
        self._loops += 1
        self._names = control.while_loop(
            lambda names: self._with(names, lambda: self._value(node.test))[0],
            self._names,
            lambda names: self._after(names, node.body),
        )
        self._loops -= 1

    # ---- Expressions ----

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Call):  # which is what spans lines
            with self._at(node):
                return unwrap(self._call(node))
        return builder().adopt(unwrap(self._evaluate(node)), node)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(owner, name):
                return _attribute(self._value(owner), name)
            case ast.Subscript(owner, index):
                return self._value(owner)[self._value(index)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self._value(part) for part in (lower, upper, step)))
            case ast.Tuple(items) | ast.List(items):  # since no loop could carry a list's growth
                return tuple(self._values(items))
            case ast.ListComp(item, [ast.comprehension(target, items, [])]):
                return self._comprehension(item, target, items)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._value(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._value(left), self._value(right))
            case ast.Compare(left, ops, others):
                sides = self._values([left, *others])
                tests = (_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops))
                return _connected(tests, decisive=False)
            case ast.BoolOp(op, operands):
                return _connected(map(self._value, operands), decisive=isinstance(op, ast.Or))
            case ast.IfExp(test, then, otherwise):
                return self._choice(
                    self._value(test), lambda: self._value(then), lambda: self._value(otherwise)
                )
            case ast.JoinedStr(parts):
                return "".join(self._values(parts))
            case ast.FormattedValue(value, conversion, style):
                shown = self._value(value) if conversion < 0 else str(self._value(value))
                return format(shown, self._value(style) if style else "")
        raise lacking(_construct(node))

    def _values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values.extend(self._value(node.value))
            else:
                values.append(self._value(node))
        return values

    def _comprehension(self, item: ast.expr, target: ast.expr, items: ast.expr) -> Any:
        def each(value: Any) -> Any:
            self._bind(target, value)
            return self._value(item)

        return self._with(self._names, lambda: tuple(map(each, self._value(items))))[0]

    def _name(self, name: str) -> Any:
        if name not in self._names:
            return _captured(Source.look_up, self._source, name)
        if isinstance(value := self._names[name], Unusable):
            raise NameError(f"'{name}' {value.reason}")
        return value

    def _call(self, node: ast.Call) -> Any:
        function, arguments = self._value(node.func), self._values(node.args)
        options: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._value(keyword.value)
            options |= value if keyword.arg is None else {keyword.arg: value}
        return _BUILTINS.get(function, function)(*arguments, **options)


def _captured(get: Getter, owner: Any, name: str) -> Any:
    """Something that may change after the code is compiled."""
    value = get(owner, name)
    # Each capture costs every launch a look-up, and the language's functions and types stay.
    library = owner.__name__.partition(".")[0] if isinstance(owner, ModuleType) else ""
    is_fixed = library in ("octile", "math") and (callable(value) or isinstance(value, dtype))
    if not is_fixed and not isinstance(value, ModuleType):
        builder().captures.add(get, owner, name, value)
    return value


def _attribute(owner: Any, name: str) -> Any:
    if name == "value" and not isinstance(owner, Tile) and not hasattr(owner, name):
        return owner  # a constexpr, which has been unwrapped
    if name == "to" and isinstance(owner, Number):
        return as_tensor(owner).to
    is_ours = type(owner).__module__.startswith(f"{__package__}.")
    if is_ours or isinstance(owner, tuple):  # neither of which ever changes
        return getattr(owner, name)
    return _captured(getattr, owner, name)


def _connected(operands: Iterator[Any], *, decisive: bool) -> Any:
    """`and`, or with `decisive` true, `or`. Only a constant cuts it short."""
    tiles, last = [], None
    for last in operands:
        if isinstance(last, Tile):
            tiles.append(last)
        elif bool(last) == decisive:
            return last
    if len(tiles) <= 1:
        return tiles[0] if tiles else last
    connect = operator.or_ if decisive else operator.and_
    return functools.reduce(connect, map(is_true, tiles))
