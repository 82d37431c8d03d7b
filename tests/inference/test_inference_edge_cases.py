"""Edge cases of inference on small models with known answers."""

import math
from itertools import product

import numpy as np
import pytest
from helpers import (
    ASIA,
    EVIDENCE_METHODS,
    FIVE_PRIOR,
    assert_log_z,
    assert_marginals,
    assert_moments,
    assert_probabilities_of_one,
    every_method,
    needs_corpus,
)

import pgmdsl
from pgmdsl.backends.cpu.cpu_backend import CpuBackend
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.compiler.forward_planning import plan_weighting
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.importance.discrete_forward_sampler import ForwardSampler
from pgmdsl.model.query_joints import Joints

# for evidence too rare for rejection sampling
NON_REJECTION_METHODS = ["auto", "exact", "importance", "gibbs"]
every_prior_method = pytest.mark.parametrize("method", ["ancestral", *EVIDENCE_METHODS])


def format_binary_node(name, probabilities, *parents):
    condition = f" | {', '.join(parents)}" if parents else ""
    return f"node {name}{condition} : table {[x for p in probabilities for x in (1 - p, p)]}\n"


@every_method
def test_every_method_conditions_on_evidence(method):
    answer = pgmdsl.parse(FIVE_PRIOR).query(evidence={"E": 1}, method=method, seed=0)
    assert_probabilities_of_one(answer, A=0.470995, B=0.736030, C=0.892070, D=0.641618)
    assert_log_z(answer, math.log(0.46975))


def test_ancestral_sampling_rejects_non_root_evidence():
    model = pgmdsl.parse(FIVE_PRIOR)
    with pytest.raises(pgmdsl.OptionError, match=r"cannot serve.*bear on C"):
        model.query(evidence={"E": 1}, method="ancestral")
    answer = model.query(evidence={"A": 1}, method="ancestral", seed=0)
    assert_probabilities_of_one(answer, C=0.85)
    assert answer.log_z == pytest.approx(math.log(0.3))


@needs_corpus
@pytest.mark.parametrize("block", [None, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_deterministic_node_does_not_trap_blocked_gibbs(seed, block):
    model, options = pgmdsl.load(ASIA), {"method": "gibbs", "seed": seed, "block": block}
    assert_marginals(model.query(**options), {"either": {"yes": 0.064828}})
    answer = model.query(evidence={"xray": "yes", "dysp": "yes"}, **options)
    assert_marginals(answer, {"either": {"yes": 0.728725}})


@needs_corpus
@every_method
def test_deterministic_or_under_every_method(method):
    model, options = pgmdsl.load(ASIA), {"method": method, "seed": 0}
    assert_marginals(model.query(**options), {"either": {"yes": 0.064828}})
    answer = model.query(evidence={"xray": "yes", "dysp": "yes"}, **options)
    assert_marginals(answer, {"either": {"yes": 0.728725}})


@needs_corpus
@pytest.mark.parametrize("chains", [None, 1, 4])
def test_single_site_gibbs_reports_nonconvergence_when_trapped(chains):
    with pytest.raises(pgmdsl.NotConverged, match="chains disagree") as error:
        pgmdsl.load(ASIA).query(method="gibbs", block=1, chains=chains, time=2)
    assert not error.value.result.converged


@every_method
def test_evidence_on_a_deterministic_node(method):
    text = (
        format_binary_node("A", [0.3])
        + format_binary_node("B", [0.6])
        + format_binary_node("C", [0, 1, 1, 0], "A", "B")
    )
    answer = pgmdsl.parse(text).query(evidence={"C": 1}, method=method, seed=0)
    assert_probabilities_of_one(answer, A=2 / 9)
    assert_log_z(answer, math.log(0.54))


@pytest.mark.parametrize("options", [*({"method": m} for m in NON_REJECTION_METHODS), {"block": 1}])
def test_initial_state_is_found_when_one_in_a_billion_is_feasible(options):
    text = "".join(format_binary_node(f"R{i}", [0.01]) for i in range(30)) + format_binary_node(
        "Y0", [0, 1], "R0"
    )
    text += "".join(
        format_binary_node(f"Y{i}", [0, 0, 0, 1], f"Y{i - 1}", f"R{i}") for i in range(1, 30)
    )
    answer = pgmdsl.parse(text).query(evidence={"Y29": 1}, **options)
    assert all(answer[f"R{i}"][1] == 1 for i in range(30))
    assert_log_z(answer, -138.1551)


@pytest.mark.parametrize("method", NON_REJECTION_METHODS)
def test_initial_state_is_found_for_an_and_gate_of_thirty_roots(method):
    model = pgmdsl.parse("node R[0..29] : bernoulli(0.01)\nnode Y | R = all(R)")
    answer = model.query(evidence={"Y": 1}, method=method, seed=0)
    assert (answer["R"][1] == 1).all()
    assert_log_z(answer, -138.1551)


C_ROWS = {(0, 0): 0.1, (0, 1): 0.5, (1, 0): 0.7, (1, 1): 0.95}


@every_prior_method
@pytest.mark.parametrize("parents", ["A, B", "B, A"])
def test_labelled_tables_bind_by_name(parents, method):
    rows = "".join(f"{b} {a} | {p} {1 - p}\n" for (a, b), p in C_ROWS.items())
    text = format_binary_node("A", [0.3]) + format_binary_node("B", [0.6])
    model = pgmdsl.parse(f"{text}node C | {parents} : table {{\nB A | 1 0\n{rows}}}")
    assert_probabilities_of_one(model.query("C", method=method, seed=0), C=0.493)


@every_prior_method
def test_bif_rows_bind_by_label(load, method):
    text = "".join(f"variable {v} {{ type discrete [2] {{ 0, 1 }}; }}\n" for v in "ABC")
    text += "probability (A) { table .7, .3; }\nprobability (B) { table .4, .6; }\n"
    rows = [f"({a}, {b}) {1 - p}, {p};" for (a, b), p in C_ROWS.items()]
    text += f"probability (C | A, B) {{ {' '.join(rows[i] for i in (2, 0, 3, 1))} }}"
    assert_probabilities_of_one(load("m.bif", text).query("C", method=method, seed=0), C=0.493)


@every_prior_method
def test_rounded_rows_are_normalised_without_a_warning(method):
    model = pgmdsl.parse(f"node Day : table {[0.1429] * 7}")
    assert not model.notes
    assert_marginals(model.query(method=method, seed=0), {"Day": dict.fromkeys(range(7), 1 / 7)})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("node B | A : table .5 .5 .5 .9", r"A=1.* of B|B.*A=1"),
        ("node B : bernoulli(1.2)", "1.2"),
        ("node B : normal(0, sd = 0)", "sd"),
    ],
)
def test_invalid_parameter_error_gives_its_line(line, message):
    with pytest.raises(pgmdsl.ModelError, match=f":2:[0-9]+: error: .*({message})"):
        pgmdsl.parse(format_binary_node("A", [0.3]) + line)


@pytest.mark.parametrize("method", ["ancestral", "rejection"])
def test_forward_sampling_treats_sd_as_a_standard_deviation(method):
    model = pgmdsl.parse("node X : normal(1, sd = 2)\nnode Y | X : normal(3 * X, sd = 0.5)")
    assert_moments(model.query("Y", method=method, seed=0), {"Y": (3, 36.25**0.5)})


@every_method
def test_numeric_label_is_not_a_state_index(method):
    model = pgmdsl.parse("node X {1, 2} : table .9 .1\nnode Y {1, 2} | X : table 1 0 0 1")
    assert (model.sample(1000, evidence={"X": 1}, method=method)["Y"] == 1).all()
    with pytest.raises(pgmdsl.ModelError, match="no state 0; its states are 1, 2"):
        model.query(evidence={"X": 0}, method=method)


def test_states_keep_their_order():
    model, order = (
        pgmdsl.parse("node T {warm, cold, mild} : table .7 .2 .1"),
        ["warm", "cold", "mild"],
    )
    draws = model.sample(1000, seed=0)
    assert list(model.query()["T"]) == list(draws.to_pandas()["T"].cat.categories) == order
    assert list(pgmdsl.parse(model.explain(show="mrf")).states("T")) == order
    assert (draws["T"] == np.array(order)[draws.codes("T")]).all()


@needs_corpus
@every_method
@pytest.mark.parametrize("target", ["lung", "asia", "dysp"])
def test_impossible_evidence_names_the_conflict(method, target):
    evidence = {"tub": "yes", "smoke": "no", "either": "no", "xray": "yes"}
    with pytest.raises(pgmdsl.ImpossibleEvidence, match="tub=yes, either=no cannot") as error:
        pgmdsl.load(ASIA).query(target, evidence=evidence, method=method)
    assert error.value.conflict == {"tub": "yes", "either": "no"}


@every_method
def test_contradiction_is_detected_by_search(method):
    text = "var A, B, C {0, 1}\n" + "".join(
        f"factor differ({pair}) : table 0 1 1 0\n" for pair in ("A, B", "B, C", "A, C")
    )
    with pytest.raises(pgmdsl.ImpossibleEvidence, match="no state is possible"):
        pgmdsl.parse(text).sample(1, method=method)


@every_method
def test_parity_contradiction_is_detected_by_elimination(method):
    # Two running parities of the same 60 bits, which are observed to differ.
    text = "".join(format_binary_node(f"R{i}", [0.5]) for i in range(60))
    for name in "PQ":
        text += format_binary_node(f"{name}0", [0, 1], "R0")
        text += "".join(
            format_binary_node(f"{name}{i}", [0, 1, 1, 0], f"{name}{i - 1}", f"R{i}")
            for i in range(1, 60)
        )
    with pytest.raises(pgmdsl.ImpossibleEvidence) as error:
        pgmdsl.parse(text).query(evidence={"P59": 0, "R7": 1, "Q59": 1}, method=method)
    assert error.value.conflict == {"P59": "0", "Q59": "1"}


def test_search_timeout_is_not_reported_as_impossible():
    state_count, names = 15, [f"P{i}" for i in range(16)]
    text = f"var {', '.join(names)} {{{', '.join(map(str, range(state_count)))}}}\n"
    table = (1 - np.eye(state_count)).tolist()
    text += "".join(f"factor ({a}, {b}) : table {table}\n" for a in names for b in names if a < b)
    with pytest.raises(pgmdsl.NotConverged, match="not proved"):
        pgmdsl.parse(text).query(time=0.3)


RARE_EVIDENCE = (
    format_binary_node("A", [1e-6]) + format_binary_node("B", [1e-9, 0.9], "A") + "evidence B = 1"
)


@pytest.mark.parametrize("method", NON_REJECTION_METHODS)
def test_rare_evidence(method):
    answer = pgmdsl.parse(RARE_EVIDENCE).query(method=method, seed=0)
    assert_probabilities_of_one(answer, A=0.998890)
    assert_log_z(answer, math.log(9.01e-7))


def test_likelihood_weighting_that_misses_a_rare_cause_is_not_converged():
    graph = build_factor_graph(pgmdsl.parse(RARE_EVIDENCE)._definition, np.array([0]))
    with ExecutionContext(Options(samples=10_000, seed=0)) as context:
        estimate, problem = ForwardSampler(
            CpuBackend().compile_plan(plan_weighting(graph, context)), context
        ).run_query(Joints(np.array([0])))
    assert (estimate.probabilities[1], estimate.stderr[1]) == (0, 0.5)
    assert "95% interval" in problem


def test_rejection_timeout_suggests_another_method():
    with pytest.raises(pgmdsl.NotConverged, match="try importance or exact"):
        pgmdsl.parse(RARE_EVIDENCE).query(method="rejection", time=0.2, tol=1e-5)
    with pytest.raises(pgmdsl.NotConverged, match="try importance or exact"):
        pgmdsl.parse(RARE_EVIDENCE).sample(10**6, method="rejection", time=0.2)


@every_method
def test_many_observations_do_not_underflow(method):
    text = format_binary_node("R", [0.5])
    for i, probabilities in enumerate([[0.01, 0.02]] * 200 + [[0.02, 0.01]] * 200):
        text += format_binary_node(f"C{i}", probabilities, "R") + f"evidence C{i} = 1\n"
    answer = pgmdsl.parse(text).query("R", method=method, seed=0)
    assert_probabilities_of_one(answer, R=0.5)
    assert_log_z(answer, -1703.4386)


@every_method
def test_likelihoods_do_not_underflow(method):
    lines = ["0.01 1"] * 200 + ["1 0.01"] * 150 + ["100 1"] * 50
    text = format_binary_node("A", [0.5]) + "".join(f"likelihood A : {line}\n" for line in lines)
    assert_probabilities_of_one(pgmdsl.parse(text).query(method=method, seed=0), A=0.5)


def format_lattice(side, coupling):
    """Return a torus whose treewidth is too high for elimination. By symmetry, each spin is 1 with
    probability 0.5.
    """
    names = np.array([f"s{i}" for i in range(side * side)]).reshape(side, side)
    pairs = [zip(names.flat, np.roll(names, 1, axis).flat, strict=True) for axis in (0, 1)]
    table = f"table {coupling} 1 1 {coupling}"
    factors = "".join(f"factor ({a}, {b}) : {table}\n" for edges in pairs for a, b in edges)
    return f"var {', '.join(names.flat)} {{0, 1}}\n{factors}"


# Thirty weak factors jointly pin R, and randomly initialised children all favour its improbable
# state.
HUB = format_binary_node("R", [0.001]) + "".join(
    f"node H{i} | R : table {[0.1] * 10 + [0.982] + [0.002] * 9}\n"
    + format_binary_node(f"E{i}", [0.9] + [0.3] * 9, f"H{i}")
    + f"evidence E{i} = 1\n"
    for i in range(30)
)


def format_and_gate(names):
    return format_binary_node("Y", [0] * (2 ** len(names) - 1) + [1], *names)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_many_weak_factors_do_not_trap_a_high_degree_variable(method):
    assert_probabilities_of_one(pgmdsl.parse(HUB).query("R", method=method, seed=0), R=1)
    lattice_text = HUB + format_lattice(30, 1.01) + "factor (R, s0) : table 1.1 1 1 1.1"
    assert_probabilities_of_one(pgmdsl.parse(lattice_text).query("R", method=method, seed=0), R=1)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_and_gate_on_a_high_treewidth_graph(method):
    text = (
        format_lattice(30, 1.000001)
        + format_and_gate([f"s{62 * i}" for i in range(10)])
        + "likelihood Y : 1 20"
    )
    assert_probabilities_of_one(
        pgmdsl.parse(text).query("Y", method=method, seed=0), Y=20 / (20 + 1023)
    )


@pytest.mark.parametrize("chains", [None, 1])
@pytest.mark.parametrize(
    "text",
    [
        HUB,
        "".join(format_binary_node(f"R{i}", [0.95]) for i in range(14))
        + format_and_gate([f"R{i}" for i in range(14)]),
    ],
    ids=["hub", "and"],
)
def test_initial_states_cover_a_mode_that_random_states_miss(text, chains):
    answer = pgmdsl.parse(text).query(block=1, chains=chains, warmup=200, samples=10**5, seed=0)
    assert "disagree" in answer.problem


@every_method
def test_large_factors_do_not_overflow(method):
    text = "var A, B {0, 1}\n" + "factor (A, B) : table 1e300 1e100 1e100 1e300\n" * 5
    answer = pgmdsl.parse(text + "likelihood A : [1, 3]").query(method=method, seed=0)
    assert_probabilities_of_one(answer, A=0.75, B=0.75)
    assert_log_z(answer, 1500 * math.log(10) + math.log(4))


@pytest.mark.parametrize("method", NON_REJECTION_METHODS)
def test_grid_inference_avoids_exponential_setup(method):
    sites = list(product(range(10), repeat=2))
    pair = np.exp(0.3 * np.outer([-1, 1], [-1, 1])).tolist()
    text = f"var {', '.join(f's{i}{j}' for i, j in sites)} {{-1, 1}}\n"
    for i, j in sites:
        text += f"factor (s{i}{j}) : table {math.exp(-0.1)} {math.exp(0.1)}\n"
        for k, m in {(i + 1, j), (i, j + 1)} & {*sites}:
            text += f"factor (s{i}{j}, s{k}{m}) : table {pair}\n"
    answer = pgmdsl.parse(text).query("s00", method=method, seed=0)
    assert_probabilities_of_one(answer, s00=0.626374)
    assert_log_z(answer, 80.300478)


def format_noisy_or_chain(cause_count, strength, leak):
    """Return a noisy-OR as a chain of partial results, since one CPT would have 2^cause_count
    rows.
    """
    text = format_binary_node("Y0", [leak])
    for i in range(1, cause_count + 1):
        text += format_binary_node(f"C{i}", [0.1]) + format_binary_node(
            f"Y{i}", [0, strength, 1, 1], f"Y{i - 1}", f"C{i}"
        )
    return text


@every_method
def test_noisy_or_chain_with_sixty_causes(method):
    model = pgmdsl.parse(format_noisy_or_chain(60, 0.5, 0.01))
    assert_probabilities_of_one(model.query("Y60", method=method, seed=0), Y60=0.954391)
    answer = model.query("C1", "C60", evidence={"Y60": 1}, method=method, seed=0)
    assert_probabilities_of_one(answer, C1=0.102264, C60=0.102264)


@every_method
def test_joint_mode_differs_from_marginal_modes(method):
    model = pgmdsl.parse("var A, B {0, 1}\nfactor (A, B) : table 4 0 3 3")
    assert_probabilities_of_one(model.query(method=method, seed=0), A=0.6, B=0.3)
    mode = model.map()
    assert (dict(mode), mode.probability) == ({"A": "0", "B": "0"}, pytest.approx(0.4))
    assert dict(model.map("A")) == {"A": "1"}


@every_method
@pytest.mark.parametrize(
    ("evidence", "expected"),
    [({"D": 0, "E": 1}, 0.530146), ({"D": 1, "E": 1}, 0.437956), ({"E": 1}, 0.470995), ({}, 0.3)],
)
def test_partial_evidence(method, evidence, expected):
    assert_probabilities_of_one(
        pgmdsl.parse(FIVE_PRIOR).query(evidence=evidence, method=method, seed=0), A=expected
    )


@pytest.mark.parametrize("show", ["mrf", "bn"])
def test_special_names_survive_printing_and_parsing(show):
    model = pgmdsl.parse('node "wind speed" {"<5", "5-10", größer} : table .7 .2 .1')
    reparsed = pgmdsl.parse(model.explain(show=show))
    assert list(reparsed.query()["wind speed"].items()) == [
        (state, pytest.approx(p)) for state, p in [("<5", 0.7), ("5-10", 0.2), ("größer", 0.1)]
    ]


@every_method
def test_soft_evidence(method):
    answer = pgmdsl.parse(FIVE_PRIOR + "likelihood E : [0.2, 0.8]").query(method=method, seed=0)
    assert_probabilities_of_one(answer, E=0.779911, A=0.400021)


@every_prior_method
def test_intervention_differs_from_observation(method):
    model = pgmdsl.parse(FIVE_PRIOR + "do C = 1")
    assert_probabilities_of_one(model.query(method=method, seed=0), A=0.3, E=0.85)
    assert_probabilities_of_one(
        pgmdsl.parse(FIVE_PRIOR).query(do={"C": 1}, method=method, seed=0), A=0.3, E=0.85
    )
    assert_probabilities_of_one(model.query(evidence={"C": 1}, seed=0), A=0.517241)
    with pytest.raises(pgmdsl.ImpossibleEvidence, match="given do C=1"):
        model.query("A | C=0", method=method)


@every_prior_method
def test_disconnected_components(method):
    text = (
        format_binary_node("A", [0.3])
        + format_binary_node("B", [0.1, 0.9], "A")
        + format_binary_node("C", [0.5])
    )
    text += (
        format_binary_node("D", [0.2, 0.7], "C")
        + format_binary_node("Lone", [0.25])
        + "node One {only} : table [1]"
    )
    answer = pgmdsl.parse(text).query(method=method, seed=0)
    assert_probabilities_of_one(answer, B=0.34, D=0.45, Lone=0.25)
    assert answer["One"] == {"only": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warmup": -5}, "warmup must be"),
        ({"samples": 0}, "samples must be"),
        ({"thin": 0}, "thin must be"),
        ({"chains": 2.5}, "chains must be"),
        ({"seed": "1"}, "seed must be"),
        ({"tol": float("nan")}, "tol must be"),
        ({"time": 0}, "time must be"),
        ({"memory": "lots"}, "memory must be a size"),
        ({"memory": 16}, "such as 16MB"),
        ({"method": "gibs"}, "did you mean gibbs"),
        ({"evidnce": {}}, "unknown option evidnce; did you mean evidence"),
        ({"evidence": "E=1"}, "evidence must map"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(pgmdsl.OptionError, match=message):
        pgmdsl.parse(FIVE_PRIOR).query(**options)


RARE_SHIFT = """
node O : bernoulli(1 - 1e-6)
node X : uniform(0, 0.1)
node Y | O, X : normal(6 * (1 - O) + X, sd = 1)
evidence Y = 6
"""
SLAB = """
node O : bernoulli(0.5)
node X[0..2] : uniform(-100, 100)
node Y[0..2] | X, O : normal(if O then 0 else X, sd = if O then 200 else 0.1)
evidence Y = [0, 1, 2]
"""


@pytest.mark.parametrize(
    ("text", "p"), [(RARE_SHIFT, 0.020436), (SLAB, 0.059703)], ids=["rare", "slab"]
)
def test_state_that_forward_sampling_misses_is_found(text, p):
    assert_probabilities_of_one(pgmdsl.parse(text).query("O", seed=0), O=p)


def test_importance_sampling_is_selected_when_weights_are_bounded():
    text = "node X : uniform(0, 1)\nnode Y | X : normal(X, sd = 2)\nevidence Y = 1"
    answer = pgmdsl.parse(text).query("X", seed=0)
    assert answer.method == "importance"
    assert_log_z(answer, math.log(math.erf(0.5 / math.sqrt(2)) / 2))
