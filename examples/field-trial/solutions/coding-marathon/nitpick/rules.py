import ast
import io
import re
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence

Finding = tuple[int, str, str]
Plugin = Callable[[ast.Module], Iterable[Finding]]


def review(source: bytes, max_args: int = 5, plugins: Sequence[Plugin] = ()) -> list[Finding]:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        return [(error.lineno or 1, "N000", error.msg)]
    tokens = tokenize.tokenize(io.BytesIO(source).readline)
    comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
    found = [*_structure(tree, max_args), *_unused_imports(tree), *(item for check in plugins for item in check(tree))]
    found += [
        (line, "N005", "TODO has no number")
        for line, text in comments.items()
        if re.search(r"\bTODO\b(?!\(\d+\))", text)
    ]
    return sorted(item for item in found if not _hides(comments.get(item[0], ""), item[1]))


def _hides(comment: str, code: str) -> bool:
    switch = re.search(r"# nitpick: off\b(.*)", comment)
    return switch is not None and code in (re.findall(r"[A-Z]+\d+", switch[1]) or [code])


def _structure(tree: ast.Module, max_args: int) -> Iterator[Finding]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ExceptHandler) and node.type is None:
            yield node.lineno, "N001", "except has no type"
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            args = node.args
            for default in args.defaults + args.kw_defaults:
                if isinstance(default, ast.List | ast.Dict | ast.Set):
                    yield default.lineno, "N002", "mutable default"
            if sum(arg.arg not in ("self", "cls") for arg in args.posonlyargs + args.args + args.kwonlyargs) > max_args:
                yield node.lineno, "N003", f"{node.name} has too many parameters"


def _unused_imports(tree: ast.Module) -> Iterator[Finding]:
    used = {"*"} | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            used |= {item.value for item in ast.walk(node.value) if isinstance(item, ast.Constant)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__":
            names = (alias.asname or alias.name.partition(".")[0] for alias in node.names)
            yield from ((node.lineno, "N004", f"{name} is never used") for name in names if name not in used)
