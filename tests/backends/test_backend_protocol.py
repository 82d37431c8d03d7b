"""The inference layer reaches a device only through the back end that `device` names."""

import pytest
from helpers import FIVE

import pgmdsl
from pgmdsl.backends import backend
from pgmdsl.backends.cpu.cpu_backend import CpuBackend

HYBRID = (
    "node Z : bernoulli(0.3)\nnode X | Z : gamma(2 + Z, rate = 1)\nnode Y | X : normal(X, sd = 2)"
)

called_methods = []


class RecordingBackend:
    def __getattr__(self, name):
        called_methods.append(name)
        return getattr(CpuBackend(), name)


@pytest.mark.parametrize("method", ["importance", "gibbs"])
@pytest.mark.parametrize("is_continuous", [False, True])
def test_samplers_use_only_the_selected_backend(monkeypatch, method, is_continuous):
    model = pgmdsl.parse(HYBRID) if is_continuous else pgmdsl.load(FIVE)
    evidence = {"Y": 1.5} if is_continuous else {"D": 0}
    options = {"method": method, "evidence": evidence, "samples": 20_000, "seed": 0}
    expected = model.query(**options).to_dict()
    monkeypatch.setitem(backend.BACKENDS, "recording", f"{__name__}:RecordingBackend")
    monkeypatch.setitem(backend.BACKENDS, "cpu", "no_such_module:Backend")
    called_methods.clear()
    assert model.query(device="recording", **options).to_dict() == expected
    assert called_methods


def test_unknown_device_is_an_option_error():
    with pytest.raises(pgmdsl.OptionError, match="there is no device tpu"):
        pgmdsl.load(FIVE).query(device="tpu")
