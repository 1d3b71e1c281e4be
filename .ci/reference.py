"Writes the reference's entries from the signatures and comments in the source."

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ForwardRef, Literal, Union, Unpack, get_args, get_origin

from fastcore.docments import docments

NBS = Path(__file__).parents[1] / "nbs"
ENTRY = re.compile(r"\A### (\w+)$", re.MULTILINE)  # how a cell of a reference page opens one


def _reference_pages() -> list[Path]:
    "In the sidebar's order."
    sidebar = (NBS.parent / "_quarto.yml").read_text(encoding="utf-8")
    return [Path(page) for page in re.findall(r"guides/reference/\w+\.ipynb", sidebar)]


@cache
def entry_pages() -> dict[str, Path]:
    "The notebook that holds each name's entry, relative to `nbs`."
    return {
        name: page
        for page in _reference_pages()
        for cell in json.loads((NBS / page).read_bytes())["cells"]
        for name in ENTRY.findall("".join(cell["source"]))
    }


def type_text(kind: Any) -> str:
    "An annotation as one would write it: without module paths, and with the usual aliases."
    from numpy.typing import ArrayLike

    from corr_ood.all import Weight

    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        for name, alias in {"ArrayLike": ArrayLike, "Weight": Weight}.items():
            if (members := get_args(alias)) and all(member in parts for member in members):
                parts = (name, *(part for part in parts if part not in members))
        return " | ".join(map(type_text, parts))
    if origin is Literal:
        return " | ".join(map(json.dumps, parts))
    if origin is not None:
        name = type_text(origin)
        return "ndarray" if name in ("ndarray", "NDArray") else name + type_text(list(parts))
    if isinstance(kind, list):
        return f"[{', '.join(map(type_text, kind))}]"
    if isinstance(kind, ForwardRef):
        return kind.__forward_arg__
    words = {NoneType: "None", Ellipsis: "..."}
    return words.get(kind) or str(getattr(kind, "__name__", kind))


def _default_text(target: Any, parameter: inspect.Parameter) -> str:
    value = parameter.default
    field = getattr(target, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not dataclasses.MISSING:
        value = field.default_factory()
    name = str(getattr(value, "__qualname__", repr(value)))
    return "..." if name.endswith("<lambda>") else name


def _parameters(target: Any) -> list[inspect.Parameter]:
    try:
        return [p for p in inspect.signature(target).parameters.values() if p.name != "self"]
    except ValueError:  # an exception has no signature
        return []


def signature(name: str, target: Any) -> str:
    "The call, broken into lines that fit a phone."
    parameters = _parameters(target)
    parts = [
        str(p.replace(annotation=p.empty))
        if p.default is p.empty
        else f"{p.name}={_default_text(target, p)}"
        for p in parameters
    ]
    kinds = [p.kind.name for p in parameters]
    if "KEYWORD_ONLY" in kinds and "VAR_POSITIONAL" not in kinds:
        parts.insert(kinds.index("KEYWORD_ONLY"), "*")
    call = f"{name}({', '.join(parts)})"
    if len(call) > 44:
        call = "\n".join([f"{name}(", *(f"    {part}," for part in parts), ")"])
    returns = inspect.signature(target).return_annotation if inspect.isfunction(target) else None
    shown = returns not in (None, "None", inspect.Signature.empty)
    return f"{call} -> {type_text(returns)}" if shown else call


def _annotations(target: Any) -> dict[str, Any]:
    "Of every argument, where typed `**options` stand for the keywords that they take."
    found: dict[str, Any] = {}
    for p in _parameters(target):
        unpacked = get_origin(p.annotation) is Unpack
        found |= get_args(p.annotation)[0].__annotations__ if unpacked else {p.name: p.annotation}
    return found


def _commented(owner: Any) -> list[Any]:
    "A dataclass has its comments on its fields, unless it writes `__init__` itself."
    own_init = "def __init__" in inspect.getsource(owner) and dataclasses.is_dataclass(owner)
    return [owner, vars(owner)["__init__"]] if own_init else [owner]


def explanations(target: Any) -> dict[str, str]:
    "What the comment beside each argument says, here or in a base class; empty if there is none."
    owners = target.__mro__[::-1] if inspect.isclass(target) else [target]
    found = {
        name: comment
        for owner in owners
        if owner.__module__.startswith("corr_ood") and _parameters(owner)
        for source in _commented(owner)
        for name, comment in docments(source, args_kwargs=True).items()
        if comment
    }
    return {name: found.get(name, "").strip() for name in _annotations(target)}


def _arguments(target: Any) -> Iterator[str]:
    comments = explanations(target)
    for name, annotation in _annotations(target).items():
        typed = annotation is not inspect.Parameter.empty
        kind = f" [`{type_text(annotation)}`]{{.kind}}" if typed else ""
        yield f"**{name}**{kind}\n:   {comments[name]}"


def _members(target: Any) -> Iterator[str]:
    "A class's documented methods, with those of its private bases, which have no entry."
    bases = target.__mro__[::-1] if inspect.isclass(target) else ()
    private = (c for c in bases if c.__name__[0] == "_" and c.__module__ == target.__module__)
    owners = [*private, target] if bases else []
    for name, member in {k: v for owner in owners for k, v in vars(owner).items()}.items():
        if name[0] != "_" and hasattr(member, "__get__") and member.__doc__:  # not a plain value
            call = ""
            if inspect.isfunction(getattr(member, "__func__", member)):
                call = f"({', '.join(p.name for p in _parameters(getattr(target, name)))})"
            yield f"- `.{name}{call}`: {' '.join(member.__doc__.split())}"


def address(defined_in: str) -> str:
    "Where to import a name from: its own module only where that loads less than everything."
    light = defined_in.split(".")[1] in ("losses", "theory", "callback")
    return defined_in if light else "corr_ood.all"


def _origin(name: str, target: Callable[..., Any]) -> str:
    header = Path(inspect.getfile(inspect.unwrap(target))).read_text(encoding="utf-8")
    chapter = re.search(r"File to edit: \S+/nbs/((\d+)_\w+\.ipynb)", header)
    derived = f", derived in [chapter {int(chapter[2])}](/{chapter[1]})" if chapter else ""
    return f"[From `{address(target.__module__)}`{derived}.]{{.origin}}"


def is_defined(target: Any) -> bool:
    "Whether it is a function or a class. The entry of any other value is written by hand."
    return inspect.isfunction(inspect.unwrap(target)) or inspect.isclass(target)


def entry(name: str, target: Any) -> str:
    "The Markdown of one entry. Its anchor keeps the case, so `rvp` and `RVP` each have their own."
    parts = [f"### {name} {{#{name} .entry}}"]
    if is_defined(target):
        parts += [inspect.getdoc(target) or "", f"```python\n{signature(name, target)}\n```"]
        parts += [*_arguments(target), "\n".join(_members(target)), _origin(name, target)]
    return "\n\n".join(filter(None, parts))


@cache
def index() -> str:
    "The Markdown of every name as a link, under the title of its page."
    parts = []
    for page in _reference_pages():
        title = json.loads((NBS / page).read_bytes())["cells"][0]["source"][0].strip("# \n")
        names = sorted((n for n, home in entry_pages().items() if home == page), key=str.casefold)
        parts += [f"## {title}", ", ".join(f"[`{n}`](/{page.as_posix()}#{n})" for n in names)]
    return "\n\n".join(parts)
