#!/usr/bin/env python3
"""Fails if a module of any crate imports itself back through its siblings.

Usage: scripts/import_cycles.py [CRATE_FOLDER...]

Siblings are the modules that one parent declares, and each stands for all the files below it. Paths that begin with
`crate::` or `super::` are followed, through re-exports too, to the module that defines the item. An item that a parent
defines itself belongs to no sibling, so a child may use it. Code under `#[cfg(test)]` is left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The names from the crate's root down to a module or an item.
Names = tuple[str, ...]
# For each module, the siblings that it imports, each with one place where it does so.
Graph = dict[Names, dict[Names, str]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""", re.VERBOSE | re.DOTALL
)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(?:pub\S* )?mod \w+\s*[{;]")
INLINE_MODULE = re.compile(r"\bmod \w+\s*\{")
FIRST_SUPER = re.compile(r"(?<!::)\bsuper::")
DECLARED_MODULE = re.compile(r"\bmod (\w+);")
DEFINITION = re.compile(
    r"^(?:pub\S* )?(?:async |const )?(?:struct|enum|trait|type|fn|const|static) (\w+)", re.MULTILINE
)
USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


@dataclass
class Module:
    file: Path
    defined: set[str]
    # The paths that it mentions, as they are written.
    paths: list[Names] = field(default_factory=list)
    # The names that `use` brings in, and the path of each.
    imported: dict[str, Names] = field(default_factory=dict)


def end_of_block(code: str, opening: re.Match[str]) -> int:
    """Where the braces that the match opens are closed again."""
    end = opening.end()
    depth = opening.group().count("{")
    while depth > 0:
        depth += {"{": 1, "}": -1}.get(code[end], 0)
        end += 1
    return end


def code_of(file: Path) -> str:
    """The file's text without comments, literals and test modules. Any other inline module counts as part of it."""
    code = COMMENT_OR_LITERAL.sub("", file.read_text())
    while found := TEST_MODULE.search(code):
        code = code[: found.start()] + code[end_of_block(code, found) :]
    while found := INLINE_MODULE.search(code):
        end = end_of_block(code, found)
        body = FIRST_SUPER.sub("self::", code[found.end() : end - 1])
        code = code[: found.start()] + body + code[end:]
    return code


def use_paths(tree: str) -> Iterator[tuple[str, Names]]:
    """Each name that the tree of a `use` brings in, with its path."""
    prefixes: list[Names] = [()]
    path: Names = ()
    alias = None
    tokens = iter(re.findall(r"\w+|[{},*]", tree + ","))
    for token in tokens:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = tuple(name for name in prefixes[-1] + path if name != "self")
                yield alias or whole[-1], whole
            path = ()
            alias = None
            if token == "}":
                prefixes.pop()
        elif token == "as":
            alias = next(tokens)
        else:
            path += (token,)


def read_modules(file: Path, names: Names = ()) -> dict[Names, Module]:
    """The module in `file`, and all those below it."""
    code = code_of(file)
    module = Module(file, set(DEFINITION.findall(code)))
    for tree in USE.findall(code):
        for name, path in use_paths(tree):
            module.paths.append(path)
            module.imported[name] = path
    module.paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(USE.sub("", code))]
    modules = {names: module}
    folder = file.parent if file.name in ("lib.rs", "main.rs", "mod.rs") else file.with_suffix("")
    for child in DECLARED_MODULE.findall(code):
        for candidate in (folder / f"{child}.rs", folder / child / "mod.rs"):
            if candidate.is_file():
                modules |= read_modules(candidate, (*names, child))
    return modules


def resolve(modules: dict[Names, Module], start: Names, path: Names) -> Names | None:
    """The module that defines what `path` names in the module `start`, or None if another crate does."""
    if path[0] not in ("crate", "super") and (*start, path[0]) not in modules:
        return None
    here = start
    for name in path:
        if name == "crate":
            here = ()
        elif name == "super":
            here = here[:-1]
        elif (*here, name) in modules:
            here = (*here, name)
        elif name in modules[here].defined:
            return here
        elif name in modules[here].imported and here != start and name != "*":
            return resolve(modules, here, modules[here].imported[name])
        else:
            globs = (resolve(modules, here, glob) for glob in modules[here].paths if glob[-1] == "*")
            return next((source for source in globs if source and name in modules[source].defined), here)
    return here


def sibling_imports(modules: dict[Names, Module]) -> Graph:
    graph: Graph = defaultdict(dict)
    for names, module in modules.items():
        for path in module.paths:
            target = resolve(modules, names, path) or ()
            # The two ways down from the root part at a pair of siblings, unless one module lies within the other.
            for depth, (ours, theirs) in enumerate(zip(names, target, strict=False), start=1):
                if ours != theirs:
                    graph[names[:depth]].setdefault(target[:depth], f"{module.file} uses {'::'.join(path)}")
                    break
    return dict(graph)


def reachable(graph: Graph, start: Names) -> set[Names]:
    found: set[Names] = set()
    pending = [start]
    while pending:
        fresh = graph.get(pending.pop(), {}).keys() - found
        found |= fresh
        pending += fresh
    return found


def cycles(graph: Graph) -> list[list[Names]]:
    """The groups of modules in which each leads to all the others."""
    reach = {module: reachable(graph, module) for module in graph}
    groups = {frozenset(other for other in reach[module] if module in reach.get(other, ())) for module in graph}
    return sorted(sorted(group) for group in groups if group)


def main() -> int:
    crates = [Path(name) for name in sys.argv[1:]] or sorted((Path(__file__).parent.parent / "crates").iterdir())
    roots = [root for crate in crates for root in (crate / "src/lib.rs", crate / "src/main.rs") if root.is_file()]
    if not roots:
        print("found no src/lib.rs or src/main.rs; name the folders of crates", file=sys.stderr)
        return 2
    status = 0
    for root in roots:
        graph = sibling_imports(read_modules(root))
        for group in cycles(graph):
            status = 1
            print(f"{root.parent}: these modules import each other: {', '.join('::'.join(names) for names in group)}")
            for module in group:
                for target, place in graph[module].items():
                    if target in group:
                        print(f"    {module[-1]} -> {target[-1]}: {place}")
    return status


if __name__ == "__main__":
    sys.exit(main())
