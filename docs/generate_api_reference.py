"""Write reference/api.md from the docstrings of the public API. `./run docs` runs this."""

import inspect
import re
from annotationlib import Format
from collections import ChainMap
from pathlib import Path

import pgmdsl
from pgmdsl.api.keyword_options import KEYWORDS_HELP
from pgmdsl.kernels.numba_feed import Feed

PAGE_PATH = Path(__file__).with_name("reference") / "api.md"

_INTRODUCTION = """\
# API reference

This page is generated from the docstrings. [Python](python.md) and [Compiled samplers](samplers.md)
show these names in use. `Model` has every method of `Sampler`.
"""
_SECTION = re.compile(r"^([A-Z][\w ]+):\n((?: +.*\n?)+)", re.MULTILINE)


def iter_public_members(cls):
    """Yield the name and descriptor of each public method and property that pgmdsl gives `cls`.

    Those of a public base class are documented under that class.
    """
    bases = [base for base in cls.__mro__[1:] if base.__name__ not in pgmdsl.__all__]
    members = ChainMap(vars(cls), *(vars(b) for b in bases if b.__module__.startswith("pgmdsl")))
    for name, member in members.items():
        if name[0] != "_" and (callable(member) or hasattr(member, "__get__")):
            yield name, member


def format_section(match):
    """Convert a section of a Google-style docstring to a Markdown list."""
    title, items = match[1], re.split(r"\n(?=\S)", inspect.cleandoc(f"\n{match[2]}"))
    items = [" ".join(item.split()) for item in items]
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(items)}\n"
    bullets = (re.sub(r"^([\w*, ]+):", r"`\1`:", item) for item in items)
    return f"**{title}:**\n\n" + "".join(f"- {bullet}\n" for bullet in bullets)


def format_docstring(documented):
    text = inspect.getdoc(documented).replace(KEYWORDS_HELP.strip(), "")
    text = text.replace("The keywords listed below.", "The [keyword options](#keyword-options).")
    text = re.sub(r"(?:^(?:>>>|\.\.\.) .*\n?)+", format_example, text, flags=re.MULTILINE)
    return _SECTION.sub(format_section, text).strip()


def format_example(match):
    return "".join(f"    {line}\n" for line in match[0].splitlines())


def format_signature(function):
    """Return the parameter list, without annotations and `self`."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def iter_entries(name, documented, level=2):
    signature = (
        f"`{name}{format_signature(documented)}`\n\n" if inspect.isfunction(documented) else ""
    )
    yield f"{'#' * level} {name}\n\n{signature}{format_docstring(documented)}\n"
    if inspect.isclass(documented):
        attributes = re.findall(r"^ +(\w+): \S", documented.__doc__, re.MULTILINE)
        for member_name, member in iter_public_members(documented):
            if member_name not in attributes:
                yield from iter_entries(f"{name}.{member_name}", member, level + 1)


def format_page():
    public = {name: getattr(pgmdsl, name) for name in pgmdsl.__all__} | {"Feed": Feed}
    names = sorted(public, key=lambda name: (inspect.isclass(public[name]), name))
    options = _SECTION.sub(format_section, KEYWORDS_HELP).partition("\n\n")[2]
    entries = (entry for name in names for entry in iter_entries(name, public[name]))
    return "\n".join([_INTRODUCTION, f"## Keyword options\n\n{options}", *entries])


if __name__ == "__main__":
    PAGE_PATH.write_text(format_page(), "utf-8")
