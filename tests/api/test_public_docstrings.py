"""The public API has docstrings and type annotations."""

import inspect
import pydoc
import re

import pytest
from generate_api_reference import PAGE_PATH, format_page, iter_public_members
from helpers import ROOT

import pgmdsl
from pgmdsl.kernels.numba_feed import Feed


@pytest.mark.parametrize("name", [*pgmdsl.__all__, "Feed"])
def test_every_public_name_is_documented(name):
    public_object = Feed if name == "Feed" else getattr(pgmdsl, name)
    # Dataclasses and named tuples generate docstrings, for themselves and for their fields.
    assert public_object.__doc__ and not public_object.__doc__.startswith(f"{name}(")
    if inspect.isclass(public_object):
        attributes = re.findall(r"^ +(\w+): \S", public_object.__doc__, re.MULTILINE)
        for member_name, member in iter_public_members(public_object):
            has_docstring = member.__doc__ and not member.__doc__.startswith("Alias for field")
            assert has_docstring or member_name in attributes, member_name


def test_package_ships_option_help_and_type_marker():
    assert "warmup" in pydoc.render_doc(pgmdsl.Sampler.sample)
    assert (ROOT / "pgmdsl" / "py.typed").exists()


def test_api_reference_matches_the_docstrings():
    assert PAGE_PATH.read_text("utf-8") == format_page(), "run ./run docs"
