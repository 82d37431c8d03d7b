"""Published models against their reference answers."""

from itertools import product

import numpy as np
import pytest
from helpers import CORPUS, assert_exact, assert_log_z, assert_marginals, needs_corpus
from reference_answers import read_reference_cases, read_uai_case

import pgmdsl
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.checks.feasibility import sample_feasible_states
from pgmdsl.model.factors import iter_factors

pytestmark = needs_corpus


def parametrize_corpus(directory, *suffixes):
    paths = sorted(
        p
        for s in suffixes
        for extension in (s, f"{s}.gz")
        for p in CORPUS.glob(f"{directory}/*{extension}")
    )
    assert paths or not CORPUS.is_dir(), f"no {suffixes} files in {CORPUS / directory}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@parametrize_corpus("bif", ".bif")
def test_default_method_matches_the_reference_marginals(path):
    model = pgmdsl.load(path)
    for name, case in read_reference_cases(path).items():
        answer = model.query(evidence=case["evidence"], seed=0)
        assert list(answer) == [name for name in model.variables if name in case["marginals"]]
        assert_exact(answer, case["marginals"], case["log_evidence"])


@pytest.mark.parametrize("method", ["importance", "gibbs"])
@parametrize_corpus("bif", ".bif")
def test_samplers_match_the_reference_marginals(path, method):
    case = read_reference_cases(path)["rare"]
    answer = pgmdsl.load(path).query(evidence=case["evidence"], method=method, seed=0)
    assert_marginals(answer, case["marginals"])
    assert_log_z(answer, case["log_evidence"])


@parametrize_corpus("bif", ".bif")
def test_gibbs_initial_states_are_feasible_and_dispersed(path):
    model, evidence = pgmdsl.load(path), read_reference_cases(path)["rare"]["evidence"]
    draws = model.sample(128, evidence=evidence, block=1, chains=128, warmup=0, seed=0)
    codes = np.array([draws.codes(name) for name in model.variables])
    for scope, table in iter_factors(model._definition.circuit.nodes):
        assert table[tuple(codes[list(scope)])].all()
    assert all((draws[name].astype(str) == state).all() for name, state in evidence.items())
    graph = build_factor_graph(model._resolve_call({"evidence": evidence}).model, ())
    with ExecutionContext(Options(seed=0)) as context:
        initial_states = sample_feasible_states(graph, graph.find_constrained(), 128, context)
    assert len(np.unique(initial_states, axis=1).T) >= (120 if len(codes) > 30 else 3)


@pytest.mark.parametrize("name", ["alarm.bif", "child.bif", "insurance.bif"])
@pytest.mark.parametrize("show", ["mrf", "bn"])
def test_printed_model_gives_the_same_marginals(name, show):
    path = CORPUS / "bif" / name
    case = read_reference_cases(path)["rare"]
    mrf = pgmdsl.parse(pgmdsl.load(path).explain(show=show, evidence=case["evidence"]))
    assert_marginals(mrf.query(seed=0), case["marginals"])


EXPECTED_ERRORS = {
    "noisymax_carpo.bif": r"bif:\d+:\d+: error: this is a noisy-max table",
    "genie_rs_latch.xdsl": "xdsl:4:3: error: R is part of a dynamic network",
    "genie_umbrella.xdsl": "xdsl:16:3: error: Umbrella is a decision node",
}


@pytest.mark.filterwarnings("ignore::pgmdsl.ModelNote")
@parametrize_corpus("formats", ".bif", ".uai", ".net", ".xdsl", ".xml", ".bifxml")
def test_third_party_files_match_the_reference_before_and_after_conversion(path, tmp_path):
    if not (cases := read_reference_cases(path)):
        with pytest.raises(pgmdsl.ModelError, match=EXPECTED_ERRORS[path.name]):
            pgmdsl.load(path)
        return
    versions, suffixes = [pgmdsl.load(path)], ["pgm", "bif", "xml", "net", "xdsl"]
    if path.suffix == ".uai":
        suffixes = ["pgm", "uai"]
    elif any(case.get("moments") for case in cases.values()):
        suffixes = ["pgm", "net"]
    for suffix in suffixes:
        versions[0].save(tmp_path / f"m.{suffix}")
        versions.append(pgmdsl.load(tmp_path / f"m.{suffix}"))
    for model, (name, case) in product(versions, cases.items()):
        answer = model.query(evidence_file=f"{path}.evid" if name == "evid" else None)
        assert answer.evidence == case["evidence"]
        assert all(model.states(v) == tuple(states) for v, states in case["marginals"].items())
        assert_exact(answer, case["marginals"], case.get("log_partition", case["log_evidence"]))
        for v, moments in case.get("moments", {}).items():
            assert {"mean": answer[v].mean, "sd": answer[v].sd} == pytest.approx(moments, abs=1e-9)


@pytest.mark.parametrize("memory", [None, "16MB"])
@parametrize_corpus("uai", ".uai")
def test_uai_competition_models_match_the_reference(path, memory):
    uncompressed_path = str(path).removesuffix(".gz")
    answer = pgmdsl.load(path).query(
        evidence_file=f"{uncompressed_path}.evid", memory=memory, seed=0, time=200
    )
    case = read_uai_case(path)
    assert answer.evidence == case["evidence"]
    assert_marginals(answer, case["marginals"])
    assert_log_z(answer, case["log_partition"])
