"""The five-node network under each sampler, and as the MRF that its evidence leaves."""

from pathlib import Path

import pgmdsl

text = Path(__file__).with_name("five.pgm").read_text()
model = pgmdsl.parse(text)

# Ancestral sampling has no way to use evidence on a child, so it gets the prior.
prior = pgmdsl.parse(text.replace("evidence E=1", ""))
print(f"ancestral   P(A=1)       = {prior.query('A', method='ancestral', seed=0)['A'][1]:.2f}")

for method in ("rejection", "importance", "gibbs"):
    answer = model.query("A", method=method, seed=0)
    print(f"{method:11} P(A=1 | E=1) = {answer['A'][1]:.2f}")

mrf = model.explain(show="mrf")
print(f"as an MRF   P(A=1 | E=1) = {pgmdsl.parse(mrf).query('A', seed=0)['A'][1]:.2f}\n")
print(mrf)
