"""How a source file defines its globals and class attributes, apart from their values now."""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

# A value that is made with one of these differs in every process.
_VOLATILE = {"time", "time_ns", "perf_counter", "monotonic", "now", "utcnow", "today", "strftime"}
_VOLATILE |= {"mkdtemp", "mkstemp", "TemporaryDirectory", "NamedTemporaryFile", "uuid1", "uuid4"}
_VOLATILE |= {"getpid", "gethostname", "urandom", "token_hex"}


class Definition(NamedTuple):
    text: str = ""
    is_volatile: bool = False


def definitions(file: str) -> dict[str, Definition]:
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=64)
def _parsed(source: str) -> dict[str, Definition]:
    found: dict[str, Definition] = defaultdict(Definition)
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it is being edited
        return {}
    for statement in _assignments(tree):
        nodes = list(ast.walk(statement))
        called = {_last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
        read = (node.id for node in nodes if isinstance(node, ast.Name) and node.id in found)
        is_volatile = bool(called & _VOLATILE) or any(found[name].is_volatile for name in read)
        targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name):
                text, was_volatile = found[node.id]
                text += ast.unparse(statement)
                found[node.id] = Definition(text, is_volatile or was_volatile)
    return dict(found)


def _assignments(node: ast.AST) -> Iterator[ast.Assign | ast.AnnAssign | ast.AugAssign]:
    """Those outside any function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AnnAssign | ast.AugAssign):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield from _assignments(child)


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
