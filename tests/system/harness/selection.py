"""Finds the tests that check less under a sanitizer."""

import ast
import functools
from pathlib import Path


def _mentions(statement: ast.stmt) -> set[str]:
    """Includes parameters and strings, because both can name a fixture."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.Constant: "value"}
    return {getattr(node, fields[type(node)]) for node in ast.walk(statement)
            if type(node) in fields}


def _defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return {statement.name}
    return {node.id for node in ast.walk(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


@functools.cache
def users_of_sanitized(file: Path) -> set[str]:
    """The file's top-level names that lead to sanitized(), directly or through one another."""
    statements = [(_defines(each), _mentions(each)) for each in ast.parse(file.read_text()).body]
    found = {"sanitized"}
    while more := {name for names, mentions in statements if mentions & found
                   for name in names} - found:
        found |= more
    return found
