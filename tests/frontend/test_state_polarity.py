"""The true or highest-level state is inferred from the labels, or named in the statement."""

import re

import pytest

import pgmdsl
from pgmdsl import ModelError, ModelNote

PUMP = "node Pump {failed, working} : table [0.01, 0.99]\n"
FLU = "node Flu : bernoulli(0.01)\n"


@pytest.mark.parametrize(
    ("text", "line", "event", "expected"),
    [
        ("", "node Patient {sick, healthy} : bernoulli(0.01)", "Patient == sick", 0.01),
        ("", "node Patient {sick, healthy} : bernoulli(p = 0.01)", "Patient == sick", 0.01),
        ("", "node x[0..1] {bad, good} : bernoulli([0.1, 0.3])", "x[1] == bad", 0.3),
        (PUMP, "node A {yes, no} | Pump : noisy_or(Pump = 0.9, leak = 0.5)", "A == yes", 0.5045),
        (
            "node Load {full, busy, none} : table [0.2, 0.3, 0.5]\n",
            "node Heat | Load : noisy_max(Load = [[0.5, 0.5], [0.9, 0.1]])",
            "Heat == 1",
            0.13,
        ),
        (PUMP, "node Alarm | Pump : noisy_or(Pump = 0.9)", "Alarm == 1", 0.009),
        (FLU, "node Nose {runny, dry} | Flu : noisy_or(Flu = 0.9)", "Nose == runny", 0.009),
        (FLU, "node Nose {runny, dry} | Flu = Flu == 1", "Nose == runny", 0.01),
        (
            FLU,
            "node Cough {bad, mild, none} | Flu : noisy_max(Flu = [0.5, 0.3, 0.2])",
            "Cough == bad",
            0.005,
        ),
        (
            "node Load {idle, busy, full} : table [0.5, 0.3, 0.2]\n",
            "node Heat | Load : noisy_max(Load = [[0.9, 0.1], [0.5, 0.5]])",
            "Heat == 1",
            0.13,
        ),
    ],
)
def test_ambiguous_state_error_suggests_a_valid_statement(text, line, event, expected):
    with pytest.raises(ModelError, match="do not say") as error:
        pgmdsl.parse(text + line)
    name, state = event.split(" == ")
    corrected = re.search("as in: (.*)", error.value.problems[0].hint)[1]
    assert pgmdsl.parse(text + corrected).query(name)[name][state] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("false_state", "true_state"),
    [("no", "yes"), ("FALSE", "True"), ("Off", "On"), ("absent", "present"), ("-1", "1")],
)
@pytest.mark.parametrize("step", [1, -1])
def test_conventional_label_pair_needs_no_state_name(false_state, true_state, step):
    states = ", ".join([false_state, true_state][::step])
    model = pgmdsl.parse(
        f"node A {{{states}}} : bernoulli(0.2)\nnode B {{{states}}} | A : noisy_or(A = 0.5)"
    )
    answer = model.query()
    assert (answer["A"][true_state], answer["B"][true_state]) == pytest.approx((0.2, 0.1))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("suffix", ["pgm", "xdsl", "bif"])
def test_named_states_in_any_order_and_after_saving(tmp_path, step, suffix):
    pump, alarm = (", ".join(x[::step]) for x in (["failed", "working"], ["ringing", "silent"]))
    model = pgmdsl.parse(f"""
    node Pump {{{pump}}} : bernoulli(failed = 0.2)
    node Alarm {{{alarm}}} | Pump : noisy_or(Pump == failed = 0.9, leak = 0.01, effect = ringing)
    """)
    model.save(path := tmp_path / f"m.{suffix}")
    for variant in (model, pgmdsl.load(path)):
        assert variant.query()["Alarm"]["ringing"] == pytest.approx(1 - 0.99 * (1 - 0.2 * 0.9))


def test_named_state_with_a_continuous_parent():
    model = pgmdsl.parse("""
        node Dose : normal(0, sd = 1)
        node Patient {sick, healthy} | Dose : bernoulli(sick = sigmoid(Dose))
        evidence Dose = 2
    """)
    assert model.query("Patient", seed=0)["Patient"]["sick"] == pytest.approx(0.8808, abs=0.01)


def test_variable_may_be_named_effect():
    text = "node effect : bernoulli(0.5)\nnode B | effect : noisy_or(effect = 0.4)"
    assert pgmdsl.parse(text).query()["B"]["1"] == pytest.approx(0.2)


# The output of `pgm convert` in 0.7.0, for a GeNIe network with two NoisyMAX nodes.
CONVERTED = """\
node Pump {working, failed} : table [0.99, 0.01]
node Load {high, medium, low} : table [0.2, 0.3, 0.5]
node Alarm {yes, no} | Pump : noisy_or(Pump = 0.9, leak = 0.01)
node Heat {severe, mild, normal} | Pump, Load : noisy_min(Pump = [0.5, 0.3, 0.2], \
Load == high = [0.4, 0.4, 0.2], Load == medium = [0.1, 0.3, 0.6], leak = [0.01, 0.02, 0.97])
"""


def test_file_converted_by_version_1_keeps_its_meaning(load):
    with pytest.warns(ModelNote, match="Pump == failed = 0.9"):
        answer = load("old.pgm", CONVERTED).query()
    actual = answer["Alarm"]["yes"], answer["Heat"]["severe"], answer["Heat"]["mild"]
    assert actual == pytest.approx((0.018910, 0.123306, 0.183882), abs=1e-6)


def test_upgrade_preserves_version_1_semantics(pgm, tmp_path):
    (old_path := tmp_path / "old.pgm").write_text("""
        # A survey
        node Patient {healthy, sick} : bernoulli(0.01)
        node Load {idle, busy, full} : table [0.5, 0.3, 0.2]
        node Nose {dry, runny} | Patient : noisy_or(Patient = 0.9)
        node Heat {cool, warm, hot} | Load : noisy_max(Load = [[.5, .4, .1], [.2, .3, .5]])
        node Fan {still, turning} | Heat = Heat == hot
    """)
    assert pgm("check", old_path)[0] == 2
    new_path = tmp_path / "new.pgm"
    assert pgm("upgrade", old_path, new_path)[0] == 0
    answer = pgmdsl.load(new_path).query()
    actual = answer["Nose"]["runny"], answer["Heat"]["hot"], answer["Fan"]["turning"]
    assert actual == pytest.approx((0.009, 0.13, 0.13))
    assert "# A survey" in new_path.read_text()
