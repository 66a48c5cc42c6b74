"""Parses Python with the grammar of 3.11, so that journalled verdicts do not depend on the interpreter."""

import ast
import re
import warnings

MAX_TREE_DEPTH = 100
MAX_BRACKET_DEPTH = 20
MAX_F_STRING_FIELDS = 200  # 3.11 takes quadratic time over them

Function = ast.FunctionDef | ast.AsyncFunctionDef

_COMMENT_OR_STRING = re.compile(
    r"""\#[^\n]*|(?:(?<!\w)([a-zA-Z]{1,2}))?(\"\"\"|'''|"|')((?:\\.?|(?!\2)[^\\])*)(?:\2|\Z)""", re.DOTALL
)
_UP_TO_FIELD = re.compile(r"(?:\\N\{[^{}]*\}|\\\\|\{\{|[^{])*")
_FORMAT_TEXT = re.compile(r"[^{}]*")
_CONVERSION = re.compile(r"(?:![rsa])?([:}])")
_CODE_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|!=|.""", re.DOTALL)


def parse_python(text: str) -> ast.Module:
    """Return the syntax tree of `text`. Raise `SyntaxError` if it is invalid or exceeds a limit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as for an invalid escape
        _limit_brackets(_COMMENT_OR_STRING.sub(_check_literal, text))
        tree = ast.parse(text, feature_version=(3, 11))
    _check_compilable(tree, depth=0, in_function=False)
    return tree


def _limit_brackets(code: str) -> None:
    """Enforce a depth limit well below the parser's own, which depends on Python's version."""
    depth = 0
    for bracket in re.findall(r"[][(){}]", code):
        depth = max(0, depth + (1 if bracket in "([{" else -1))
        if depth > MAX_BRACKET_DEPTH:
            raise SyntaxError


def _check_literal(literal: re.Match[str]) -> str:
    """Return a placeholder for `literal`. Reject 3.12's f-string syntax, which `feature_version` accepts."""
    prefix, quote, body = literal.groups("")
    if prefix.lower() in ("f", "fr", "rf"):
        _limit_brackets(body)
        if body.count("{") > MAX_F_STRING_FIELDS or (len(quote) == 1 and "\n" in body.replace("\\\n", "")):
            raise SyntaxError
        position = 0
        while (position := _require_match(_UP_TO_FIELD, body, position).end()) < len(body):
            position = _find_field_end(body, position + 1, nested=False)
    return "''" if quote else ""


def _find_field_end(body: str, start: int, nested: bool) -> int:
    """Return the offset after one `{expression!r:format}`. Reuse of the string's quote is a `SyntaxError`."""
    depth, position = 0, start
    while (token := _require_match(_CODE_TOKEN, body, position)[0]) not in ("!", ":", "}") or depth:
        if "\\" in token or token in ("#", "'", '"'):
            raise SyntaxError
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        position += len(token)
    if _COMMENT_OR_STRING.sub(_check_literal, body[start:position]).lstrip().startswith("*"):
        raise SyntaxError
    conversion = _require_match(_CONVERSION, body, position)
    position = conversion.end()
    if conversion[1] == "}":
        return position
    while body[(position := _require_match(_FORMAT_TEXT, body, position).end()) : position + 1] != "}":
        if nested or position == len(body) or body.startswith("{{", position):
            raise SyntaxError
        position = _find_field_end(body, position + 1, nested=True)
    return position + 1


def _require_match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    if match := pattern.match(text, position):
        return match
    raise SyntaxError


def _check_compilable(node: ast.AST, depth: int, in_function: bool) -> None:
    """Reject common errors that `ast.parse` accepts. The limits of `compile` depend on Python's version."""
    keywords = [keyword.arg for keyword in node.keywords if keyword.arg] if isinstance(node, ast.Call) else []
    is_misplaced_return = isinstance(node, ast.Return) and not in_function
    if depth > MAX_TREE_DEPTH or is_misplaced_return or len(keywords) != len(set(keywords)):
        raise SyntaxError
    for child in ast.iter_child_nodes(node):
        _check_compilable(child, depth + 1, in_function or isinstance(node, Function))
