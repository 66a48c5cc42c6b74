"""Static analysis of a Python file."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator
from typing import Any

from sim.world.checker.python_syntax import Function, parse_python

UNKNOWN = object()  # a value that is not known statically

_ENVIRONMENT_CALLS = ("os.getenv", "os.environ.get")
_BUILTINS = {name for name in dir(builtins) if name[0] != "_"} - {"PythonFinalizationError"}  # since 3.13

Scope = tuple[str, ...]  # the functions and classes around a node, outermost first


class Module:
    def __init__(self, text: str) -> None:
        self._scopes = dict(_iter_reachable(parse_python(text), ()))
        # What each name is bound to in a scope: an expression, the full name of an import, or None.
        self._bindings: dict[tuple[Scope, str], list[ast.expr | str | None]] = {}
        self._sources: dict[ast.AST, ast.expr] = {}
        for node, scope in self._scopes.items():
            for name, binding in self._iter_bindings(node):
                self._bindings.setdefault((scope, name), []).append(binding)
        self._definitions = {(*s, n.name): n for n, s in self._scopes.items() if isinstance(n, Function)}
        self.functions = frozenset(self._definitions)
        reads = [n for n in self._scopes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
        self._referenced = {n.id for n in reads} | {
            n.attr for n in self._scopes if isinstance(n, ast.Attribute)
        }
        unbound = (
            n.id for n in reads if not self._get_bindings(n) and n.id not in _BUILTINS and n.id[:2] != "__"
        )
        self.undefined = [] if ((), "*") in self._bindings else list(unbound)

    def list_nontrivial_functions(self) -> list[str]:
        """Return the names of the functions that do more than pass, raise or return a constant."""
        definitions = self._definitions.items()
        return [
            ".".join(name)
            for name, node in definitions
            if not all(map(_is_trivial, _iter_until_exit(node.body)))
        ]

    def get_arguments(self, function: str, keyword: str, entry_points: Collection[Scope]) -> list[Any]:
        """Return the value of `keyword` in each call of `function`.

        Calls are skipped in a function that is neither referenced nor among `entry_points`.
        """
        return [
            self._evaluate_keyword(node, keyword)
            for node, scope in self._scopes.items()
            if isinstance(node, ast.Call)
            and self._get_qualified_name(node.func) == function
            and (scope not in self.functions or scope in entry_points or scope[-1] in self._referenced)
        ]

    def is_from_environment(self, name: str) -> bool:
        """Return True if the global variable `name` is read from the environment, with no default."""
        bindings = self._bindings.get(((), name), [None])
        return all(isinstance(binding, ast.expr) and self._is_environment(binding) for binding in bindings)

    def get_variable(self, name: str) -> Any:
        """Return the value of the global variable `name`: `UNKNOWN` if it is computed, None if it is unbound."""
        bindings = self._bindings.get(((), name))
        return self._evaluate_binding(bindings, steps=8) if bindings else None

    def _iter_bindings(self, node: ast.AST) -> Iterator[tuple[str, ast.expr | str | None]]:
        """Yield each name that `node` binds, with its value. A parent stores its children's in `_sources`."""
        match node:
            case ast.Assign():
                self._sources |= dict.fromkeys(node.targets, node.value)
            case ast.AnnAssign(value=ast.expr() as value):
                self._sources[node.target] = value
            case ast.arguments():
                positional = zip(
                    reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False
                )
                pairs = [*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
                self._sources |= {parameter: default for parameter, default in pairs if default}
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                yield name, self._sources.get(node)
            case ast.Import():
                for alias in node.names:
                    package = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (package, package)
            case ast.ImportFrom():
                for alias in node.names:
                    yield alias.asname or alias.name, f"{node.module or ''}.{alias.name}"
            case ast.Global():
                for name in node.names:
                    self._bindings.setdefault(((), name), []).append(None)
            case object(name=str(name)) | object(rest=str(name)) if not isinstance(node, ast.alias):
                yield name, None  # a function, a class, an `except ... as` or a pattern

    def _get_bindings(self, name: ast.Name) -> list[ast.expr | str | None]:
        scope = self._scopes[name]
        outward = (self._bindings.get((scope[:depth], name.id)) for depth in range(len(scope), -1, -1))
        return next(filter(None, outward), [])

    def _get_qualified_name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._get_qualified_name(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        bindings = self._get_bindings(node)
        if bindings and isinstance(bindings[-1], str):
            return bindings[-1]
        return (
            "" if bindings and isinstance(bindings[0], str) else node.id
        )  # an import that was then replaced

    def _evaluate_keyword(self, call: ast.Call, keyword: str) -> Any:
        passed_arguments = {argument.arg: argument.value for argument in call.keywords}
        return (
            self._evaluate(passed_arguments[keyword])
            if keyword in passed_arguments
            else UNKNOWN
            if None in passed_arguments
            else None
        )

    def _is_environment(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and self._get_qualified_name(node.func) in _ENVIRONMENT_CALLS:
            passed_arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            return bool(passed_arguments) and all(
                self._evaluate(default) in (None, "") for default in passed_arguments[1:]
            )
        return isinstance(node, ast.Subscript) and self._get_qualified_name(node.value) == "os.environ"

    def _evaluate_binding(self, bindings: list[ast.expr | str | None], steps: int) -> Any:
        is_known = len(bindings) == 1 and steps > 0
        return (
            self._evaluate(bindings[0], steps - 1)
            if is_known and isinstance(bindings[0], ast.expr)
            else UNKNOWN
        )

    def _evaluate(self, node: ast.expr, steps: int = 8) -> Any:
        """Return the value of a literal, a name bound once, a pair, or an environment variable's default."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._evaluate_binding(self._get_bindings(node), steps)
            case ast.Tuple(elts=[first, second]) if steps > 0:
                return self._evaluate(first, steps - 4), self._evaluate(second, steps - 4)
            case ast.Call(func=ast.Name(id="int" | "float"), args=[inner]):
                value = self._evaluate(inner, steps)
                is_digits = isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", value)
                return float(value) if is_digits else UNKNOWN if isinstance(value, str) else value
            case ast.Call(func=function, args=[_, default]) if (
                self._get_qualified_name(function) in _ENVIRONMENT_CALLS
            ):
                return self._evaluate(default, steps)
        return UNKNOWN


def _is_trivial(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.Return):
        return statement.value is None or isinstance(statement.value, ast.Constant)
    return isinstance(statement, ast.Pass | ast.Raise)


def _iter_until_exit(items: list[Any]) -> Iterator[Any]:
    for item in items:
        yield item
        if isinstance(item, ast.Return | ast.Raise | ast.Break | ast.Continue):
            return


def _iter_reachable(node: ast.AST, scope: Scope) -> Iterator[tuple[ast.AST, Scope]]:
    """Yield each node with its scope, except those after a `return` or under an `if False`."""
    yield node, scope
    if isinstance(node, Function | ast.ClassDef):
        scope = (*scope, node.name)
    dead_branch = None
    if isinstance(node, ast.If | ast.IfExp | ast.While) and isinstance(node.test, ast.Constant):
        dead_branch = "orelse" if node.test.value else "body"
    for field, value in ast.iter_fields(node):
        for child in _iter_until_exit(value if isinstance(value, list) else [value]):
            if field != dead_branch and isinstance(child, ast.AST):
                yield from _iter_reachable(child, scope)
