"""`compile(parameters=...)`: every call must equal the same call on a newly built model."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pgmdsl
from pgmdsl.api import parameter_binding, resolved_call
from pgmdsl.inference import inference_planning

RBM = "data W, a, b\nvar v[len(a)], h[len(b)] {0, 1}\nenergy -(v @ W @ h + a @ v + b @ h)"
RBM_SHAPES = {"W": (70, 24), "a": (70,), "b": (24,)}
LATTICE = "for i in 0..{n}-1, j in 0..{n}-1 {{ energy {term} }}"
OPTIONS = {"block": 1, "chains": 40, "warmup": 3, "seed": 1}

LINEAR_MODELS = {
    "rbm": (RBM, RBM_SHAPES),
    "large rbm": (RBM, {"W": (130, 70), "a": (130,), "b": (70,)}),
    "loops": (
        "data W, a\nvar v[70], h[20] {-1, 1}\n"
        "for j in 0..19, i in 0..69 { energy -h[j] * W[j, i] * v[i] }\n"
        "for i in 0..69 { energy -a[i] * v[i] }",
        {"W": (20, 70), "a": (70,)},
    ),
    "temperature": (
        "data W, t\nvar v[70], h[20] {0, 1}\nenergy -(v @ W @ h + sum(v)) / exp(t)",
        {"W": (70, 20), "t": ()},
    ),
    "constants": (
        "data W\nconst U = 2 * transpose(K)\nconst K = tanh(W)\nconst n = len(W)\n"
        "var v[n], h[20] {0, 1}\nenergy h @ U @ v",
        {"W": (70, 20)},
    ),
    "boltzmann machine": ("data J\nvar s[66] {0, 1}\nenergy -s @ J @ s / 2", {"J": (66, 66)}),
    "uniform lattice": (
        "data J, b\nvar s[34, 34] {-1, 1}\nenergy b * sum(s)\n"
        + LATTICE.format(n=34, term="-J * s[i, j] * (s[(i+1) % 34, j] + s[i, (j+1) % 34])"),
        {"J": (), "b": ()},
    ),
    "potts": (
        "data J, f\nvar s[9, 9] {0..2}\n"
        + LATTICE.format(
            n=9,
            term="f[s[i, j]] - J[i, j] * (s[i, j] == s[(i+1) % 9, j])"
            " - 0.3 * (s[i, j] == s[i, (j+1) % 9])",
        ),
        {"J": (9, 9), "f": (3,)},
    ),
    "factors and evidence": (
        RBM + "\nfactor link(v[0], v[1]) : table [[2, 1], [1, 3]]\nevidence v[2] = 1, h[0] = 1"
        "\nnode c {no, yes} | v[3] : table [[0.9, 0.1], [0.4, 0.6]]",
        RBM_SHAPES,
    ),
}


def make_data(seed, shapes=RBM_SHAPES):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}


def set_element(data, name, index, value):
    array = data[name].copy()
    array[index] = value
    return data | {name: array}


def list_codes(draws):
    return {name: draws.codes(name).tolist() for name in draws}


def get_outcome(call):
    try:
        return list_codes(call())
    except pgmdsl.PgmError as error:
        return type(error), str(error)


def check_call(sampler, text, data, **options):
    """Compare the draws, or the error, with those of a new model."""
    options = OPTIONS | options
    actual = get_outcome(lambda: sampler.sample(40, data=data, **options))
    assert actual == get_outcome(lambda: pgmdsl.parse(text, data).sample(40, **options))
    return actual


@pytest.fixture
def builds(monkeypatch):
    """Record each plan that is made, and each model that is built for new data."""
    events = []
    for module, name in [
        (inference_planning, "_plan_tables"),
        (parameter_binding, "rebuild_model"),
        (resolved_call, "rebuild_model"),
    ]:

        def record_call(*arguments, function=getattr(module, name), name=name):  # noqa: B008
            events.append(name)
            return function(*arguments)

        monkeypatch.setattr(module, name, record_call)
    return events


@pytest.fixture
def sampler():
    """An RBM sampler that already has a plan to rebind."""
    sampler = pgmdsl.parse(RBM, make_data(0)).compile(parameters=["W", "a", "b"], **OPTIONS)
    sampler.sample(40, data=make_data(1))
    return sampler


def test_training_plans_once_and_matches_new_models(builds):
    data = make_data(0) | {"a": np.zeros(70), "b": np.zeros(24)}
    images = np.random.default_rng(0).integers(0, 2, (100, 70))
    sampler = pgmdsl.parse(RBM, data).compile(block=1, parameters=["W", "a", "b"], seed=0)
    draws, steps = {"v": images}, []
    for _ in range(100):
        start, draws = draws, sampler.sample(100, start=draws, data=data)
        steps.append((start, {name: x.copy() for name, x in data.items()}, draws))
        hidden = 1 / (1 + np.exp(-images @ data["W"] - data["b"]))
        data["W"] += (images.T @ hidden - draws["v"].T @ draws["h"]) / 2000  # in place
        data["a"] += (images - draws["v"]).mean(axis=0) / 20
        data["b"] += (hidden - draws["h"]).mean(axis=0) / 20
    assert builds == ["_plan_tables", "rebuild_model"]
    for start, data, draws in steps:
        expected = pgmdsl.parse(RBM, data).sample(100, start=start, block=1, seed=0)
        assert list_codes(draws) == list_codes(expected)


@pytest.mark.parametrize("name", LINEAR_MODELS)
@pytest.mark.parametrize("options", [{}, {"block": None, "chains": 9}], ids=["single", "default"])
def test_other_spellings_rebind(name, options, builds):
    text, shapes = LINEAR_MODELS[name]
    if options and name not in ("large rbm", "boltzmann machine"):
        options = {"chains": 9}  # by default, these are sampled in blocks
    sampler = pgmdsl.parse(text, make_data(0, shapes)).compile(parameters=list(shapes))
    for seed in range(1, 4):
        builds.clear()
        assert isinstance(check_call(sampler, text, make_data(seed, shapes), **options), dict)
        assert builds.count("_plan_tables") == (2 if seed == 1 else 1)  # one is the new model's
        assert "rebuild_model" not in builds or seed == 1 or "block" in options


def test_automatic_warm_up_matches_a_new_model(builds):
    """It starts some chains from a state that depends on the couplings' signs."""
    text, shapes = LINEAR_MODELS["large rbm"]
    sampler = pgmdsl.parse(text, make_data(0, shapes)).compile(parameters="W")
    for seed in range(3):
        builds.clear()
        data = make_data(0, shapes) | {"W": make_data(seed, shapes)["W"] / 10}
        options = {"chains": 64, "seed": 1}
        actual = sampler.query("h", data={"W": data["W"]}, samples=640, **options)
        expected = pgmdsl.parse(text, data).query("h", samples=640, **options)
        assert actual.to_dict() == expected.to_dict()
    assert builds == ["_plan_tables"]


BREAKING_CHANGES = {
    "zero": lambda data: set_element(data, "W", (3, 4), 0),
    "all zero": lambda data: data | {"W": np.zeros((70, 24))},
    "zero column": lambda data: set_element(data, "W", np.s_[:, 0], 0),
    "tiny": lambda data: set_element(data, "W", (3, 4), 1e-20),
    "strong": lambda data: set_element(data, "W", (3, 4), 30),
    "beyond float32 sums": lambda data: set_element(data, "W", (3, 4), 500),
    "large bias": lambda data: set_element(data, "a", 3, 5e4),
    "huge": lambda data: set_element(data, "W", (3, 4), 1e200),
    "too huge": lambda data: set_element(data, "W", (3, 4), 1e300),
    "nan": lambda data: set_element(data, "b", 2, np.nan),
    "infinite": lambda data: set_element(data, "a", 2, -np.inf),
    "other shapes": lambda _: make_data(3, {"W": (66, 20), "a": (66,), "b": (20,)}),
    "mismatched shape": lambda data: data | {"W": data["W"][:, :1]},
    "text": lambda data: data | {"b": ["x"] * 24},
    "masked": lambda data: data | {"b": np.ma.masked_greater(data["b"], 0)},
    "labels": lambda data: data | {"b": pd.Series(data["b"], [f"u{i}" for i in range(24)])},
    "integers and lists": lambda data: data | {"a": np.arange(70) % 2, "b": data["b"].tolist()},
    "unknown name": lambda data: data | {"c": 1},
}


@pytest.mark.parametrize("change", BREAKING_CHANGES)
def test_values_that_break_the_plan_match_a_new_model(sampler, change):
    for seed in (2, 3):
        check_call(sampler, RBM, BREAKING_CHANGES[change](make_data(seed)))
    check_call(sampler, RBM, make_data(4))


def test_a_constant_sparsity_pattern_rebinds(sampler, builds):
    for seed in (2, 3, 4):
        sampler.sample(40, data=set_element(make_data(seed), "W", np.s_[::2, ::3], 0))
    assert builds.count("_plan_tables") == 1


@pytest.mark.parametrize(
    "statement",
    [
        "energy v[k[0]] * h[k[1]]",
        "for i in 0..k[0] { energy v[i] * v[i + 1] }",
        "for i in 0..9 if k[0] > i { energy 3 * v[i] }",
        "energy sum(3 * v[i] for i in 0..k[0])",
        "const n = k[0]\nenergy 3 * sum(v[0..n])",
        "for i in 0..1 { const w = k[i]\nenergy w * v[i] }",
        "energy if k[0] then v[0] else v[1]",
        "energy (v[0] - k[0])^2",
        "energy (1 / k[0])^0 * v[0]",
        "energy log(k[0]) * v[0]",
        "evidence v[0] = k[0]",
        "node c : categorical(k / 4)",
        "node c {no, yes} : table k / 4",
        "factor f(v[0]) : table k",
    ],
)
def test_a_parameter_may_have_other_uses(statement):
    text = f"data k\n{RBM}\n{statement}"
    model = pgmdsl.parse(text, make_data(0) | {"k": np.array([1, 3])})
    sampler = model.compile(parameters=["W", "a", "b", "k"])
    for seed, k in enumerate([[1, 3], [3, 1], [0, 4], [1, 9], [0.5, 3.5], [-1, 5], [1, 3]]):
        check_call(sampler, text, make_data(seed) | {"k": np.array(k)})


def test_evidence_applies_to_new_values(sampler, builds):
    for seed, state in enumerate([0, 0, 1, 1]):
        builds.clear()
        check_call(sampler, RBM, make_data(seed), evidence={"h[0..2]": state})
        assert len(builds) == (1 if seed % 2 else 3)


def test_omitted_parameters_keep_their_defaults(sampler):
    derived = sampler.with_options(data={"a": make_data(2)["a"]})
    for base, a in [(sampler, make_data(0)["a"]), (derived, make_data(2)["a"])]:
        data = make_data(0) | {"a": a, "W": make_data(3)["W"]}
        expected = pgmdsl.parse(RBM, data).sample(40, **OPTIONS)
        assert list_codes(base.sample(40, data={"W": data["W"]})) == list_codes(expected)


def test_other_methods_see_the_values_at_the_time_of_the_call(sampler, tmp_path):
    data, model = make_data(2), pgmdsl.parse(RBM, make_data(2))
    draws, derived = sampler.sample(40, data=data), sampler.with_options(data=data)
    batches = sampler.batches(40, data=data)
    data["W"][:] = 9
    expected = model.sample(40, **OPTIONS)
    for actual in (draws, next(batches), pickle.loads(pickle.dumps(derived)).sample(40)):
        assert list_codes(actual) == list_codes(expected)
    np.testing.assert_array_equal(derived.log_weight(draws), model.log_weight(draws))
    for show in ("plan", "mrf"):
        sampler.explain(show=show, data=make_data(3))
        assert derived.explain(show=show) == model.explain(show=show, **OPTIONS)
    draws.save(tmp_path / "draws.csv")
    expected.save(tmp_path / "expected.csv")
    assert (tmp_path / "draws.csv").read_text() == (tmp_path / "expected.csv").read_text()


def test_a_pickled_sampler_still_rebinds(sampler, builds):
    restored = pickle.loads(pickle.dumps(sampler))
    for seed in (2, 3, 4):
        assert list_codes(restored.sample(40, data=make_data(seed))) == list_codes(
            sampler.sample(40, data=make_data(seed))
        )
    assert builds.count("_plan_tables") == 1


def test_threads_share_a_sampler(sampler):
    datasets = [set_element(make_data(i), "W", (0, 0), i % 3) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda data: sampler.sample(40, data=data), datasets))
    for data, draws in zip(datasets, results, strict=True):
        assert list_codes(draws) == list_codes(pgmdsl.parse(RBM, data).sample(40, **OPTIONS))


@pytest.mark.parametrize(
    ("text", "name", "hint"),
    [
        (RBM, "w", "did you mean W"),
        (RBM, "v", "its data are W, a"),
        ("var x {0, 1}", "x", "no data"),
    ],
)
def test_an_unknown_parameter_is_an_error(text, name, hint):
    model = pgmdsl.parse(text, make_data(0) if text == RBM else {})
    with pytest.raises(pgmdsl.OptionError, match=f"parameters has {name}, which is not.*{hint}"):
        model.compile(parameters=[name])


def test_undefined_coefficient_of_a_masked_term_is_an_error():
    text = (
        "data W, M\nvar v[70], h[24] {0, 1}\n"
        "for i in 0..69, j in 0..23 { energy -M[i, j] * log(W[i, j]) * v[i] * h[j] }"
    )
    data = {"W": np.exp(make_data(0)["W"]), "M": np.ones((70, 24))}
    sampler = pgmdsl.parse(text, set_element(data, "M", (0, 0), 0)).compile(
        parameters="W", **OPTIONS
    )
    sampler.sample(40, data={"W": data["W"]})
    with pytest.raises(pgmdsl.ModelError, match="has no value"):
        sampler.sample(40, data={"W": set_element(data, "W", (0, 0), -1)["W"]})
