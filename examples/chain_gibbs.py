"""The textbook Gibbs sampler on the chain A -> B -> C, with C observed."""

import pgmdsl

model = pgmdsl.parse("""
    node A : table [0.6, 0.4]
    node B | A : table [[0.9, 0.1], [0.2, 0.8]]
    node C | B : table [[0.7, 0.3], [0.1, 0.9]]
""")
sampler = model.compile(method="gibbs", block=1, observed=["C"], seed=0)
print(sampler.explain(evidence={"C": 1}))

one_chain = sampler.sample(20, evidence={"C": 1}, chains=1, warmup=100)
print("A:", *one_chain["A"])
print("B:", *one_chain["B"])

for seen in (0, 1):  # new evidence runs on the same compiled kernel
    answer = sampler.query("A", evidence={"C": seen})
    print(f"P(A=1 | C={seen}) = {answer['A'][1]:.2f}, R-hat {answer.rhat:.2f}")
