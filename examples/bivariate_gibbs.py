"""Gibbs sampling of two correlated normals: each is drawn in turn, given the other."""

import numpy as np

import pgmdsl

model = pgmdsl.parse("node X[0..1] : mvnormal(mean = [0, 0], covariance = [[1, 0.9], [0.9, 1]])")
print(model.explain(method="gibbs", block=1))

# block=1 is the textbook sampler. It moves along the ridge in short steps, so successive draws
# have a correlation of 0.9^2. By default the steps are over-relaxed, and go further.
for name, block in (("textbook", 1), ("over-relaxed", None)):
    draws = model.sample(1_000_000, method="gibbs", block=block, chains=1, warmup=100, seed=0)
    x, y = draws["X"].T
    print(f"{name}: {len(draws):,} draws, worth {draws.ess:,.0f} independent ones")
    print(f"  correlation(X[0], X[1])      = {np.corrcoef(x, y)[0, 1]:.2f}")
    print(f"  correlation(X[0], next X[0]) = {np.corrcoef(x[:-1], x[1:])[0, 1]:.2f}")
