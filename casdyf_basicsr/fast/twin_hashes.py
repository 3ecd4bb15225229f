"""The hashes that tell whether a twin may run: is this class or function still the one that it was written for?

They cover the code as it is loaded now: a class's methods, and the functions and constants that those name.
Docstrings, comments and formatting don't count. A run knows its code by another hash, `utils.source_hash`,
which covers the text of a whole module.
"""

import ast
import hashlib
import linecache
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from ..archs import Network
from .patches import torch_patches


def class_hash(kind: type) -> str:
    """Return a short hash of the class's own code. What it inherits from PyTorch is left out."""
    code: list[str] = []
    for base in kind.__mro__:
        if base in Network.__mro__ or base.__module__.startswith(nn.__name__):
            continue
        for name, value in vars(base).items():
            if callable(value) or not name.startswith("__"):
                code += [f"{name} = {line}" for line in _described(value, None, set())]
    return _hash(code)


def functions_hash(*functions: Any) -> str:
    """Return a short hash of the functions' code, which covers any patch to the PyTorch operations that they call."""
    return _hash([line for function in functions for line in _described(function, None, set())] + torch_patches())


def _hash(code: list[str]) -> str:
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:8]


def _described(value: Any, package: str | None, seen: set[FunctionType]) -> Iterator[str]:
    """Yield the text that stands for `value` in a hash.

    For a method, or a function of the same `package`, that is its source and the text of each global that it names.
    For a constant it is the value, and for anything else the name.
    """
    if not isinstance(value, FunctionType):
        is_constant = isinstance(value, int | float | str | tuple)
        yield repr(value) if is_constant else getattr(value, "__name__", type(value).__name__)
    elif value in seen or package not in (None, value.__globals__.get("__package__")):
        yield value.__code__.co_qualname
    else:
        source, names = _source(value.__code__, value.__code__.co_filename)
        yield source
        for name in names:
            if name in value.__globals__:
                yield from _described(value.__globals__[name], value.__globals__.get("__package__"), seen | {value})


@cache
def _source(code: CodeType, filename: str) -> tuple[str, list[str]]:
    """Return a function's source and the names in it. Both are empty if its file no longer compiles to `code`."""
    linecache.checkcache(filename)
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
        is_current = code in _code_objects(compile(tree, filename, "exec", dont_inherit=True))
    except SyntaxError:
        is_current = False
    if not is_current:
        return "", []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno == code.co_firstlineno:
            if ast.get_docstring(node) is not None:
                node.body = node.body[1:]
            return ast.unparse(node), sorted({part.id for part in ast.walk(node) if isinstance(part, ast.Name)})
    return "", []


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)
