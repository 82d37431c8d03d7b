"""XMLBIF, Hugin NET and GeNIe XDSL."""

from itertools import product

import numpy as np
import pytest
from model_equality import assert_models_equal
from sample_files import (
    CHILD_FASTEST_VALUES,
    CHILD_SLOWEST_VALUES,
    DETERMINISTIC_XDSL,
    GAUSSIAN_NET,
    NET,
    NOISY_MAX_XDSL,
    PGM,
    XDSL,
    XMLBIF,
    replace_xdsl_child,
)

import pgmdsl
from pgmdsl.io.network import extract_cpds

XMLBIF_1998 = (
    XMLBIF.replace('<?xml version="1.0" encoding="UTF-8"', '<?XML VERSION="1.0"')
    .replace("OUTCOME", "VALUE")
    .replace("DEFINITION", "PROBABILITY")
    .replace(CHILD_FASTEST_VALUES, CHILD_SLOWEST_VALUES)
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.xml", XMLBIF),
        ("m.bifxml.gz", XMLBIF.replace("VARIABLE", "variable").replace("\n", "\r\n")),
        ("m.xmlbif", XMLBIF.replace("[ <!ELEMENT BIF ( NETWORK )*> ]", 'SYSTEM "absent.dtd"')),
        ("1998.xml", XMLBIF_1998),
        ("m.net", NET),
        ("class.net", f"class Example {{ inputs = (); {NET.partition(chr(10))[2]} }}"),
        ("m.xdsl", XDSL),
    ],
    ids=lambda value: value[:12],
)
def test_table_axis_order(load, name, text):
    assert_models_equal(load(name, text), pgmdsl.parse(PGM))


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16"])
def test_xml_is_decoded_with_its_declared_encoding(load, encoding):
    text = XMLBIF.replace("UTF-8", encoding).replace("a0", "größer &lt;5")
    assert load("m.xml", text, encoding).states("A") == ("größer <5", "a1")
    with pytest.raises(pgmdsl.ModelError, match=r"xml:8:8: error: the row A=größer <5, B=b0"):
        load("m.xml", text.replace(".1 .9", ".5 .9"), encoding)


@pytest.mark.parametrize("suffix", ["pgm", "xdsl"])
def test_deterministic_nodes_survive_saving(load, tmp_path, suffix):
    root = (
        '<deterministic id="D"><state id="x"/><state id="A"/><resultingstates>A</resultingstates>'
    )
    text = DETERMINISTIC_XDSL.replace("</nodes>", f"{root}</deterministic></nodes>")
    load("m.xdsl", text).save(path := tmp_path / f"saved.{suffix}")
    *_, c, d = extract_cpds(pgmdsl.load(path)._definition)
    assert (c.kind, c.table[..., 1].tolist()) == ("computed", [[0, 0, 1], [1, 1, 0]])
    assert (d.kind, d.table.tolist()) == ("computed", [0, 1])


def test_noisy_max_columns_are_ordered_by_strength(load):
    table = extract_cpds(load("m.xdsl", NOISY_MAX_XDSL)._definition)[2].table
    np.testing.assert_allclose(table[..., 0], [[0.37, 0.1, 0.55], [0.874, 0.82, 0.91]])


def make_noisy_max_network(parent_count, child_states, seed=0):
    """Return the XDSL text, and the child's distribution as the maximum of its causes' effects."""
    rng, nodes, strengths, columns = np.random.default_rng(seed), [], [], []
    survival = np.ones(len(child_states))  # the survival function over state indices

    def compute_survival(column):
        return np.cumsum(column[::-1])[::-1]

    def format_values(values):
        return " ".join(map(str, np.ravel(values).tolist()))

    for v in range(parent_count):
        size = 2 + v % 2
        prior, order = rng.dirichlet(np.ones(size)), rng.permutation(size)
        effects = rng.dirichlet([1] * (len(child_states) - 1) + [parent_count], size)
        effects[-1] = np.eye(len(child_states))[-1]
        survival *= sum(
            prior[k] * compute_survival(column) for k, column in zip(order, effects, strict=True)
        )
        states = "".join(f'<state id="s{k}"/>' for k in range(size))
        nodes.append(
            f'<cpt id="P{v}">{states}<probabilities>{format_values(prior)}</probabilities></cpt>'
        )
        strengths += order.tolist()
        columns += list(effects)
    survival *= compute_survival(leak := rng.dirichlet(np.ones(len(child_states))))
    states = "".join(f'<state id="{state}"/>' for state in child_states)
    parents = " ".join(f"P{v}" for v in range(parent_count))
    text = f"""<smile><nodes>{"".join(nodes)}<noisymax id="Y">{states}<parents>{parents}</parents>
    <strengths>{format_values(strengths)}</strengths>
    <parameters>{format_values([*columns, leak])}</parameters>
    </noisymax></nodes></smile>"""
    return text, -np.diff(np.append(survival, 0))


def test_noisy_max_of_any_size_is_read_and_written_without_a_table(load, tmp_path):
    children = [("present", "absent"), ("s0", "s1"), ("bad", "mild", "none")]
    for parent_count, child_states in product([0, 3, 40], children):
        text, expected = make_noisy_max_network(parent_count, child_states)
        model = load("m.xdsl", text)
        for path in (tmp_path / "saved.xdsl", tmp_path / "saved.pgm"):
            model.save(path)
            assert path.stat().st_size < 30_000
            answer = pgmdsl.load(path).query("Y", method="exact")
            assert [answer["Y"][state] for state in child_states] == pytest.approx(
                expected, abs=1e-12
            )


def test_conditional_gaussian_nodes(load):
    x, _, y = extract_cpds(load("m.net", GAUSSIAN_NET)._definition)
    assert (x.intercepts, x.variances, y.discrete_parents, y.parents) == (-1, 4, (1,), (0,))
    assert (y.intercepts.tolist(), y.slopes.tolist()) == ([0, 5], [[0.25], [-3]])
    assert y.variances.tolist() == [1, 0.25]
    exact = load("m.net", GAUSSIAN_NET.replace("X, 1 )", "X, 0 )").replace("0.25 )", "0 )"))
    assert exact.query("Y", evidence={"Z": "high"})["Y"].sd == pytest.approx(6)


@pytest.mark.parametrize(
    ("lines", "states"),
    [
        ('states = ("" ""); subtype = number; state_values = (1 2.5);', ("1", "2.5")),
        ('states = ("" ""); subtype = interval; state_values = (0 1 5);', ("0 - 1", "1 - 5")),
        (r'label = "C:\"; states = ("a" "b");', ("a", "b")),
        ("subtype = boolean;", ("false", "true")),
        ('states = ("" "");', ("0", "1")),
        ('states = ("<12% x" "a (b); c");', ("<12% x", "a (b); c")),
    ],
)
def test_hugin_states(load, lines, states):
    assert load("m.net", NET.replace('states = ("a0" "a1");', lines)).states("A") == states


@pytest.mark.parametrize("data", ["", "data = ( 1 1 1 );"])
def test_unspecified_hugin_table_is_uniform(load, data):
    with pytest.warns(pgmdsl.ModelNote, match="net:6:13: note: the table of B was never"):
        model = load("m.net", NET.replace("data = ( .2 .3 .5 );", data))
    assert model.query("B")["B"]["b0"] == pytest.approx(1 / 3)


def test_unspecified_hugin_row_is_uniform(load):
    text = NET.replace("(.6 .4)", "(1 1)").replace("experience = 10", 'model_data = ("")')
    with pytest.warns(pgmdsl.ModelNote, match="1 row of C had all ones"):
        model = load("m.net", text)
    assert model.query("C", evidence={"A": "a1", "B": "b1"})["C"]["c0"] == pytest.approx(0.5)


ENTITY = XMLBIF.replace("<!ELEMENT BIF ( NETWORK )*>", "%s").replace("a0", "&e;")
ERROR_CASES = [
    ("xml", ENTITY % '<!ENTITY e "a0">', "2:.* the entity e is refused"),
    ("xml", ENTITY % '<!ENTITY e SYSTEM "m.xml">', "2:.* the entity e is refused"),
    ("xml", ENTITY.replace("[ %s ]", 'SYSTEM "absent.dtd"'), "4:.* the entity e is refused"),
    (
        "xml",
        XMLBIF.replace("[ <!ELEMENT BIF ( NETWORK )*> ]", 'SYSTEM "a.dtd"').replace(
            "nature", "&e;"
        ),
        "4:.* the entity e is refused",
    ),
    ("xml", XMLBIF.replace("nature", "decision"), "4:27: error: A is a decision node"),
    (
        "xml",
        XMLBIF.replace(CHILD_FASTEST_VALUES, CHILD_SLOWEST_VALUES),
        "8:8: .*transposed table would be valid",
    ),
    ("xml", XMLBIF.replace("<FOR>A", "<FOR>B"), "10:13: error: B already has a table on line 9"),
    ("xml", XMLBIF.replace("--> .5", "--> x"), "9:25: error: x is not a number"),
    ("xml", XMLBIF.replace("<FOR>A</FOR>", "<FOR>A</FOR><ENTRY/>"), "9:25: .*<ENTRY> cannot"),
    ("xml", XMLBIF.replace("</BIF>", "<NETWORK/></BIF>"), "11:11: .*already has a <NETWORK>"),
    ("xml", XMLBIF.replace("</FOR>", "</FRO>"), "7:.* invalid XML: mismatched tag"),
    ("xml", XMLBIF[:-40], "10:.* ends inside <TABLE>"),
    ("xml", XDSL, "2:1: .*must end in .xdsl"),
    ("xdsl", XDSL.replace('id="B"', 'id="B" dynamic="plate"'), "4:1: .*B is part of a dynamic"),
    ("xdsl", replace_xdsl_child("equation", ""), "6:1: error: C is given by an equation"),
    ("xdsl", replace_xdsl_child("noisyadder", ""), "6:1: error: C is a noisy-adder node"),
    ("xdsl", replace_xdsl_child("mau", ""), "6:1: error: C is a multi-attribute utility"),
    ("xdsl", replace_xdsl_child("novel", ""), "6:1: error: C is a node of the type novel"),
    ("xdsl", DETERMINISTIC_XDSL.replace("c1 c0<", "c1<"), "6:.* 5 resulting states; expected 6"),
    ("xdsl", DETERMINISTIC_XDSL.replace("c1 c0<", "c1 c9<"), "6:.* C has no state c9"),
    (
        "xdsl",
        NOISY_MAX_XDSL.replace("2 0 1<", "2 0 0<"),
        "6:.* strengths of B must be 0 to 2, once each",
    ),
    ("xdsl", NOISY_MAX_XDSL.replace(".3 .7", ".3 .9"), "6:.*B:b0 of C sums to 1.2"),
    ("net", NET.replace("discrete node", "utility"), "2:9: error: A is a utility node"),
    ("net", NET + "instance I : Other () {}", "12:10: error: I is an instance"),
    ("net", NET + "temporal T [A];", "12:10: error: T is part of a dynamic network"),
    ("net", NET.replace("experience = 10", "model_data = (A == 1)"), "6:.* B is given by an eq"),
    ("net", NET.replace("C | A B", "C A | B"), "7:12: .*exactly one node"),
    ("net", NET.replace("(.6 .4)", "(.6 .6)"), "10:20: .*A=a1, B=b1 of C sums to 1.2"),
    ("net", NET.replace("(.6 .4)", ""), "8:10: .*has 10 numbers; expected 12"),
    ("net", NET.partition("potential ( C")[0], "4:6: error: C has no potential"),
    ("net", 'net { a = "' + '\\"' * 50_000, "1:1: error: the file ends inside this block"),
    ("xdsl", NOISY_MAX_XDSL.replace(">A B<", ">A A<"), "6:.* A is listed twice"),
    ("net", NET[:-20], "7:1: error: the file ends inside this block"),
    ("net", NET.replace('"b2");', '"b2")'), "3:10: error: expected NAME = VALUE;"),
    ("net", GAUSSIAN_NET.replace("* X, 1", "* X * X, 1"), "8:.* not linear"),
    ("net", GAUSSIAN_NET.replace("* X, 1", "* Z, 1"), "8:.* Z is no continuous parent"),
    ("net", GAUSSIAN_NET.replace("X, 1", "X, 0"), "8:.* must all be positive, or all 0"),
    ("net", GAUSSIAN_NET.replace("X Z", "X"), "8:.* has 2 normals; expected 1"),
]


@pytest.mark.parametrize(("suffix", "text", "message"), ERROR_CASES, ids=lambda value: value[-24:])
def test_errors_give_the_location_and_cause(load, suffix, text, message):
    with pytest.raises(pgmdsl.ModelError, match=f"(?s){suffix}:{message}"):
        load(f"m.{suffix}", text)
