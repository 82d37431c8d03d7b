"""The generated kernels against NumPy, and their gradients against finite differences."""

import math
import random

import numpy as np
import pytest
from scipy import special

import pgmdsl
from pgmdsl.backends.cpu.routine_packing import pack_routines
from pgmdsl.compiler.continuous import routine_builder
from pgmdsl.compiler.continuous.energy_graph import build_energy_graph
from pgmdsl.compiler.continuous.form_splitting import split_excess_forms
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.kernels.continuous.continuous_entry_points import ROUTINE_SOURCE


def compute_energy_and_gradient(text, x, data=None):
    """Evaluate at `x[variable, lane]`. All of the model's variables must be continuous."""
    model = pgmdsl.parse(text, data)._definition
    graph = split_excess_forms(build_energy_graph(model, np.arange(len(x)), []))
    lowering = graph.create_lowering()
    (energy,) = lowering.allocate_slots(1)
    graph = graph.replace_density(lowering.build_density())
    with ExecutionContext(Options()) as context:
        routine = routine_builder.build_gradient(
            graph.build_sum_graph(context), graph.density.terms, energy, graph.free
        )
        packed = pack_routines(graph, [routine], graph.free)
        values, rows = packed.allocate_workspace(), packed.row_by_slot[graph.free]
        values[rows] = x
        context.load_kernel(ROUTINE_SOURCE)(
            packed.load_program(), *packed.routines[0], values, np.ones((2, 16), np.uint64)
        )
    return values[packed.row_by_slot[energy]], values[rows + packed.program.gradient_offset]


def assert_matches_function(text, function, x, data=None):
    """`function` takes `x[variable, lane]`."""
    energy, gradient = compute_energy_and_gradient(text, x, data)
    assert energy == pytest.approx(function(x), rel=1e-11, abs=1e-11)
    for i, step in enumerate(1e-6 * np.eye(len(x))[..., None]):
        forward, backward = (
            (function(x + step) - energy) / 1e-6,
            (energy - function(x - step)) / 1e-6,
        )
        # not at a discontinuity of the function or its derivative
        is_smooth = np.abs(forward - backward) < 1e-2 * (1 + np.abs(forward))
        assert is_smooth.mean() > 0.9
        expected = (forward + backward)[is_smooth] / 2
        assert gradient[i][is_smooth] == pytest.approx(
            expected, rel=1e-5, abs=1e-7 * (1 + np.abs(energy).max())
        )


NUMPY_FUNCTION_NAMES = (
    "abs ceil cos cosh exp floor log log2 log10 round sign sin sinh sqrt tan tanh"
)
FUNCTIONS = {name: getattr(np, name) for name in NUMPY_FUNCTION_NAMES.split()} | {
    "lgamma": lambda x: np.array([math.lgamma(a) if a > 0 else math.nan for a in x]),
    "logit": special.logit,
    "normal_cdf": special.ndtr,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
}
_MAGNITUDES = [
    1e-310,
    1e-200,
    1e-17,
    1e-9,
    1e-3,
    0.3,
    0.5,
    0.999999,
    1,
    1.5,
    2,
    2.5,
    7.99,
    8,
    33,
    700,
    709.5,
    720,
    750,
    1e5,
]
EXTREMES = np.resize(
    [0, math.inf, -math.inf, math.nan, *_MAGNITUDES, *np.negative(_MAGNITUDES)], 64
)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_matches_numpy_over_its_range(name):
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](EXTREMES)
    actual, _ = compute_energy_and_gradient(f"var x : real\nenergy {name}(x)", EXTREMES[None])
    absolute_tolerance = 2e-14 if name in ("lgamma", "logit") else 1e-307
    np.testing.assert_allclose(
        actual, expected, rtol=1e-12 if name == "normal_cdf" else 2e-14, atol=absolute_tolerance
    )
    x = np.linspace(0.06, 0.94, 64)[None]
    assert_matches_function(f"var x : real\nenergy {name}(x)", lambda x: FUNCTIONS[name](x[0]), x)


UNARY = [
    ("sin({})", np.sin),
    ("tanh({})", np.tanh),
    ("sigmoid({})", special.expit),
    ("softplus({})", FUNCTIONS["softplus"]),
    ("abs({})", np.abs),
    ("(-{})", np.negative),
    ("({})^2", np.square),
    ("(cos({}))^5", lambda a: np.cos(a) ** 5),
    ("(2 + sin({}))^-3", lambda a: (2 + np.sin(a)) ** -3),
    ("sqrt(1 + ({})^2)", lambda a: np.sqrt(1 + a**2)),
    ("log(1 + exp({}))", FUNCTIONS["softplus"]),
    ("log(1 - sigmoid(tanh({})))", lambda a: np.log(special.expit(-np.tanh(a)))),
    ("log(5 + sin({0}) * exp(cos({0})))", lambda a: np.log(5 + np.sin(a) * np.exp(np.cos(a)))),
    ("lgamma(1 + abs({}))", lambda a: special.gammaln(1 + np.abs(a))),
    ("(0.3 * {})", lambda a: 0.3 * a),
    ("({} / 1.7)", lambda a: a / 1.7),
    ("({} % 0.7)", lambda a: a % 0.7),
]
BINARY = [
    ("({} + {})", np.add),
    ("({} - {})", np.subtract),
    ("({} * {})", np.multiply),
    ("({} / (2 + cos({})))", lambda a, b: a / (2 + np.cos(b))),
    ("(1 + abs({}))^tanh({})", lambda a, b: (1 + np.abs(a)) ** np.tanh(b)),
    ("min({}, {})", np.minimum),
    ("max({}, {})", np.maximum),
    ("log(0.2 * exp({}) + exp({}) / 3)", lambda a, b: np.logaddexp(a + np.log(0.2), b - np.log(3))),
    (
        "(if {0} > 0.1 then log({0}) else {1})",
        lambda a, b: np.where(a > 0.1, np.log(np.maximum(a, 0.1)), b),
    ),
    ("sum([{}, 1, {}]^2)", lambda a, b: a**2 + 1 + b**2),
    ("prod([{}, 2, {}])", lambda a, b: 2 * a * b),
]


def make_random_expression(rng, depth):
    if not depth:
        k = rng.randrange(3)
        return f"x[{k}]", lambda x: x[k]
    text, function = rng.choice(UNARY + BINARY * 2)
    arity = 2 if (text, function) in BINARY else 1
    texts, parts = zip(
        *(make_random_expression(rng, rng.randrange(depth)) for _ in range(arity)),
        strict=True,
    )
    return text.format(*texts), lambda x: function(*(part(x) for part in parts))


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions(seed):
    text, function = make_random_expression(random.Random(seed), depth=6)
    x = np.random.default_rng(seed).normal(size=(3, 64))
    assert_matches_function(f"var x[3] : real\nenergy {text}", function, x)


def test_form_count_is_bounded():
    rng = random.Random(0)
    texts, functions = zip(*(make_random_expression(rng, depth=4) for _ in range(150)), strict=True)
    text = "var x[3] : real\n" + "\n".join(f"energy {text}" for text in texts)
    model = pgmdsl.parse(text)._definition
    split_density = split_excess_forms(build_energy_graph(model, np.arange(3), [])).density
    assert (
        len(split_density.terms + split_density.sums)
        < 64
        < len(model.density.terms + model.density.sums)
    )
    x = np.random.default_rng(0).normal(size=(3, 64))
    assert_matches_function(text, lambda x: sum(function(x) for function in functions), x)


@pytest.mark.parametrize("widths", [(3, 5, 2), (9, 14, 11)])
def test_neural_network_evaluates_each_layer_once(widths):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=widths[1::-1]) / 2, rng.normal(size=widths[1:]) / 2
    text = (
        f"data A, B\nvar x[{widths[0]}] : real\n"
        "energy log(sum(exp(tanh(A @ x) @ B))) + max(x) * mean(x)"
    )

    def compute_energy(x):
        return special.logsumexp(B.T @ np.tanh(A @ x), axis=0) + x.max(axis=0) * x.mean(axis=0)

    assert_matches_function(
        text, compute_energy, rng.normal(size=(widths[0], 64)), {"A": A, "B": B}
    )
    density = pgmdsl.parse(text, {"A": A, "B": B})._definition.density
    assert sum(map(len, density.sums)) < A.size + B.size + 4 * sum(widths)


def test_mixture_does_not_underflow_far_from_its_modes():
    x = np.linspace(-1e4, 1e4, 64)[None]
    energy, gradient = compute_energy_and_gradient(
        "var x : real\nenergy -log(exp(-x^2) + 2 * exp(-(x - 5)^2))", x
    )
    assert energy == pytest.approx(-np.logaddexp(-(x[0] ** 2), np.log(2) - (x[0] - 5) ** 2))
    assert gradient[0] == pytest.approx(2 * np.where(x[0] < 0, x[0], x[0] - 5))
