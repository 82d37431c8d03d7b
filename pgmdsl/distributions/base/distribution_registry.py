"""Finds distributions by name. The module of that name defines it, and is imported lazily."""

import pkgutil
from collections.abc import Iterator, MutableMapping
from functools import cached_property
from importlib import import_module

from pgmdsl import distributions
from pgmdsl.distributions.base.distribution_protocol import Distribution
from pgmdsl.errors import format_list, make_model_error, suggest_name
from pgmdsl.model.expressions.syntax_tree import Call

# Common distributions. The hint for these applies only while no module defines them.
_COMMON_NAMES = "binomial cauchy dirichlet halfnormal laplace lognormal poisson student studentt t"


class DistributionRegistry(MutableMapping[str, type[Distribution]]):
    """Distribution classes by name. Assigning an item registers a class from another package."""

    @cached_property
    def _classes(self) -> dict[str, type[Distribution] | None]:
        """None stands for a module that is not yet imported."""
        modules = pkgutil.iter_modules(distributions.__path__)
        return dict.fromkeys(module.name for module in modules if not module.ispkg)

    def __getitem__(self, name: str) -> type[Distribution]:
        if (distribution := self._classes[name]) is None:
            distribution = self._classes[name] = _import_distribution(name)
        return distribution

    def __setitem__(self, name: str, distribution: type[Distribution]) -> None:
        self._classes[name] = distribution

    def __delitem__(self, name: str) -> None:
        del self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._classes))

    def __len__(self) -> int:
        return len(self._classes)


def _import_distribution(name: str) -> type[Distribution]:
    module = import_module(f"{distributions.__name__}.{name}")
    for value in vars(module).values():
        is_distribution = isinstance(value, type) and issubclass(value, Distribution)
        if is_distribution and vars(value).get("name") == name:
            return value  # type: ignore[no-any-return]
    raise ImportError(f"{module.__name__} must define a Distribution with name = {name!r}")


DISTRIBUTIONS = DistributionRegistry()


def require_distribution(call: Call) -> type[Distribution]:
    """Return the distribution that `call` names, or raise an error that lists the valid names."""
    if distribution := DISTRIBUTIONS.get(name := call.function.text):
        return distribution
    names = list(DISTRIBUTIONS)
    hint = suggest_name(name, names) or f"choose from {format_list(names, len(names))}"
    if name.replace("_", "").casefold() in set(_COMMON_NAMES.split()) - {
        x.replace("_", "") for x in names
    }:
        hint = "write minus its log density as an energy; docs/continuous.md has examples"
    raise make_model_error(f"there is no distribution {name}", call.function.span, hint)
