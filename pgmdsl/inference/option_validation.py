"""Validation of a call's options, before any work starts."""

import math
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from pgmdsl.backends.backend import BACKENDS
from pgmdsl.errors import OptionError, format_list, suggest_name
from pgmdsl.execution.executors.executor_adapters import validate_executor
from pgmdsl.execution.inference_options import Options, validate_integer
from pgmdsl.execution.memory_limits import parse_byte_size
from pgmdsl.inference.method_registry import get_method_names, get_methods
from pgmdsl.model.model_definition import Model

_INTEGER_RANGES = {
    "samples": (1, 10**15),
    "chains": (1, 2**20),
    "warmup": (0, 10**9),
    "thin": (1, 10**9),
    "block": (1, 10**9),
    "threads": (1, 1024),
    "seed": (0, math.inf),
}
_OPTION_NAMES = [field.name for field in fields(Options)]


def apply_options(options: Options, changes: Mapping[str, Any]) -> Options:
    """Return a copy with the validated `changes`; a value of None leaves its option as is."""
    for name in changes.keys() - _OPTION_NAMES:
        valid_names = [*_OPTION_NAMES, "evidence", "evidence_file", "do", "data", "tables"]
        valid_names.remove("device")  # internal
        suggestion = "warmup" if name.startswith("burn") else name
        hint = (
            suggest_name(suggestion, valid_names)
            or f"the options are {format_list(valid_names, 20)}"
        )
        raise OptionError(f"unknown option {name}; {hint}")
    return replace(
        options, **{k: _validate_option(k, v) for k, v in changes.items() if v is not None}
    )


def resolve_start(options: Options, model: Model) -> Options:
    """Return options whose defaults are one chain per state in `start` and no burn-in."""
    if options.start is None:
        return options
    if options.method != "auto" and not (methods := get_methods())[options.method].uses_chains:
        names = " or ".join(name for name, method in methods.items() if method.uses_chains)
        raise OptionError(f"{options.method} sampling has no chains to start; use {names}")
    chains = options.chains or _validate_option("chains", options.start.states.shape[1])
    seed = (
        options.start.derive_seed(options.seed) if isinstance(options.seed, int) else options.seed
    )
    start = options.start.validate_origin(model)
    return replace(options, start=start, chains=chains, warmup=options.warmup or 0, seed=seed)


def _validate_option(name: str, value: Any) -> Any:
    if name == "seed" and isinstance(value, np.random.Generator):
        return value
    if name == "seed" and isinstance(value, np.random.SeedSequence):
        return int.from_bytes(value.generate_state(4).astype("<u4").tobytes())
    if name == "seed" and not isinstance(value, Real):
        raise OptionError(f"seed must be an integer or a numpy.random.Generator, not {value!r}")
    if name in _INTEGER_RANGES:
        return validate_integer(name, value, *_INTEGER_RANGES[name])
    if name == "memory":
        return parse_byte_size(value)
    if name == "executor":
        return validate_executor(value)
    if name in ("method", "device"):
        _validate_choice(name, value, get_method_names() if name == "method" else BACKENDS)
    if name == "tol" and not (isinstance(value, Real) and 1e-15 <= float(value) < 1):
        raise OptionError(f"tol must be a number between 1e-15 and 1, not {value!r}")
    if name == "time" and not (isinstance(value, Real) and float(value) > 0):
        raise OptionError(f"time must be a positive number of seconds, not {value!r}")
    return value


def _validate_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        hint = suggest_name(str(value), choices) or f"choose from {format_list(choices)}"
        raise OptionError(f"there is no {name} {value}; {hint}")
