"""Conversion of objects and files to and from the installed pgmpy and pyAgrum."""

import warnings

import numpy as np
import pytest
from sample_files import FIRST_STATE, PGM, TABLE

import pgmdsl
from pgmdsl.io.network import extract_cpds

pytestmark = pytest.mark.filterwarnings("ignore")  # raised by pgmpy and pyAgrum
GAUSSIAN = """
node X : normal(1, sd = 2)
node W : normal(0, sd = 1)
node Y | W, X : normal(3 * X - W + 1, sd = 0.5)
"""
SPECIAL_LABELS = PGM.replace("node A {a0", 'node "a b" {"?low"').replace("| A", '| "a b"')
TINY_PROBABILITY = "node D {-1, 1} : table 1e-20 1"


def get_child_cpt(model):
    return extract_cpds(model._definition)[2].table


def assert_gaussian(model):
    y = model.query("Y")["Y"]
    assert (y.mean, y.sd**2) == pytest.approx((4, 37.25))


def test_pgmpy_conversions(tmp_path):
    """One test, since importing pgmpy takes seconds."""
    models = pytest.importorskip("pgmpy.models")
    from pgmpy import readwrite
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

    model = pgmdsl.parse(PGM)
    network = model.to_pgmpy()
    assert network.check_model()
    assert network.get_cpds("C").get_value(C="c0", A="a1", B="b0") == pytest.approx(0.4)
    # The child's table lists the states of B in another order than B's own.
    states = {"C": ["c0", "c1"], "B": ["b2", "b0", "b1"], "A": ["a0", "a1"]}
    columns = TABLE[:, [2, 0, 1]].T.reshape(2, 6)
    network.add_cpds(TabularCPD("C", 2, columns, ["B", "A"], [3, 2], states))
    np.testing.assert_allclose(get_child_cpt(pgmdsl.from_pgmpy(network))[..., 0], FIRST_STATE.T)

    readers = {"bif": "BIF", "xml": "XMLBIF", "net": "NET", "xdsl": "XDSL"}
    for suffix, name in readers.items():
        for text in (PGM, SPECIAL_LABELS + TINY_PROBABILITY):
            pgmdsl.parse(text).save(path := tmp_path / f"m.{suffix}")
            loaded = getattr(readwrite, f"{name}Reader")(str(path)).get_model()
            np.testing.assert_allclose(get_child_cpt(pgmdsl.from_pgmpy(loaded)), TABLE)
        getattr(readwrite, f"{name}Writer")(model.to_pgmpy()).write(str(path))
        assert pgmdsl.load(path).query("C | A=a1, B=b0")["C"]["c0"] == pytest.approx(0.4)

    mrf = models.DiscreteMarkovNetwork([("0", "1")])
    mrf.add_factors(DiscreteFactor(["1", "0"], [3, 2], [1, 2, 3, 4, 5, 6]))
    for imported in (pgmdsl.from_pgmpy(mrf), pgmdsl.from_pgmpy(mrf.to_factor_graph())):
        assert imported.query("0")["0"][0] == pytest.approx(9 / 21)
    mixed = pgmdsl.parse(PGM + "var s {0, 1, 2}\nenergy C == c0\nfactor () : table [2]")
    assert pgmdsl.to_pgmpy(mixed).get_partition_function() == pytest.approx(
        np.exp(mixed.query().log_z)
    )

    gaussian = pgmdsl.parse(GAUSSIAN)
    gaussian.save(tmp_path / "m.json")
    saved = models.LinearGaussianBayesianNetwork.load(tmp_path / "m.json")
    for pgmpy_model in (gaussian.to_pgmpy(), saved):
        assert pgmpy_model.to_joint_gaussian()[1][-1, -1] == pytest.approx(37.25)
        assert_gaussian(pgmdsl.from_pgmpy(pgmpy_model))

    for pgmpy_model, message in [
        (models.DiscreteBayesianNetwork([("A", "B")]), "no CPD: A, B"),
        (models.DynamicBayesianNetwork(), "cannot read this DynamicBayesianNetwork"),
    ]:
        with pytest.raises(pgmdsl.ModelError, match=message):
            pgmdsl.from_pgmpy(pgmpy_model)
    with pytest.raises(pgmdsl.ModelError, match="both discrete and Gaussian"):
        pgmdsl.parse(PGM + GAUSSIAN).to_pgmpy()


def test_pyagrum_conversions(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("A[2]->C[4]<-B[0,1.5,3,4]")
    engine = gum.LazyPropagation(network)
    engine.setEvidence({"C": 3})
    answer = pgmdsl.from_pyagrum(network).query(evidence={"C": 3})
    for name in "AB":
        assert list(answer[name]) == list(network.variable(name).labels())
        assert list(answer[name].values()) == pytest.approx(engine.posterior(name).tolist())

    gates = gum.fastBN("A;B")
    gates.addOR(gum.LabelizedVariable("Or", "", 2))
    gates.addNoisyOR(gum.LabelizedVariable("Noisy", "", 2), 0.1)
    for parent, weight in zip("AB", (0.7, 0.4), strict=True):
        gates.addArc(parent, "Or")
        gates.addWeightedArc(parent, "Noisy", weight)
    engine, actual = gum.LazyPropagation(gates), pgmdsl.from_pyagrum(gates).query()
    for name in ("Or", "Noisy"):
        assert list(actual[name].values()) == pytest.approx(engine.posterior(name).tolist())

    mrf = gum.fastMRF("A[2]--B[3]--C[4];C--D")
    expected = gum.ShaferShenoyMRFInference(mrf).posterior("B").tolist()
    assert list(pgmdsl.from_pyagrum(mrf).query("B")["B"].values()) == pytest.approx(expected)

    for suffix in ("bif", "bifxml", "net"):
        for text, parent_name in [
            (PGM, "A"),
            (SPECIAL_LABELS + TINY_PROBABILITY, "a b" if suffix == "bifxml" else "a_b"),
        ]:
            pgmdsl.parse(text).save(path := tmp_path / f"m.{suffix}")
            loaded = gum.loadBN(str(path))  # which must outlive its tables
            actual = loaded.cpt("C")[{parent_name: 1, "C": 0}]
            np.testing.assert_allclose(actual, FIRST_STATE[1], atol=1e-7)  # it reads float32
    for suffix in ("bif", "bifxml", "net"):
        gum.saveBN(
            network, str(path := tmp_path / f"theirs.{suffix}"), allowModificationWhenSaving=True
        )
        actual = pgmdsl.load(path).query("A", evidence={"C": 3})["A"]
        assert actual[0] == pytest.approx(answer["A"][0], abs=1e-4)  # it writes 6 digits
    with pytest.warns(pgmdsl.ModelNote, match="type\\? as type_"):
        pgmdsl.parse('node "type?" : table 0 1\nnode "0" : table 0 1').save(tmp_path / "odd.bif")
    assert gum.loadBN(str(tmp_path / "odd.bif")).size() == 2
    with pytest.raises(pgmdsl.ModelError, match="cannot read this InfluenceDiagram"):
        pgmdsl.from_pyagrum(gum.InfluenceDiagram())


def test_pyagrum_gaussian_network_is_imported():
    clg = pytest.importorskip("pyagrum.clg")  # which needs IPython and matplotlib
    network = clg.CLG()
    for name, mean, sd in [("X", 1, 2), ("W", 0, 1), ("Y", 1, 0.5)]:
        network.add(clg.GaussianVariable(name, mean, sd))
    network.addArc("W", "Y", -1)
    network.addArc("X", "Y", 3)
    assert_gaussian(pgmdsl.from_pyagrum(network))


@pytest.mark.parametrize("suffix", ["xdsl", "uai", "bif", "bifxml", "net"])
def test_files_written_by_pyagrum_are_loaded(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    network = pyagrum.fastBN("A{a0|a1}->C{c0|c1}<-B{b0|b1}")
    for (a, b), p in {(0, 0): 0.1, (0, 1): 0.73, (1, 0): 0.17, (1, 1): 0.9}.items():
        network.cpt("C")[{"A": a, "B": b}] = [1 - p, p]
    pyagrum.saveBN(network, str(path := tmp_path / f"g.{suffix}"))
    model = pgmdsl.load(path)
    names = model.variables if suffix == "uai" else "ACB"
    a, c, b = ((name, model.states(name)) for name in names)
    answer = model.query(c[0], evidence={a[0]: a[1][0], b[0]: b[1][1]})
    assert answer[c[0]][c[1][1]] == pytest.approx(0.73)
