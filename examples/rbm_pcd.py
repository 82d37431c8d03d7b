"""Train an RBM on scikit-learn's 8 x 8 digits, by persistent contrastive divergence."""

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_digits

import pgmdsl

RBM = """
data W, a, b
var v[64], h[12] {0, 1}
energy -(v @ W @ h + a @ v + b @ h)
"""

random = np.random.default_rng(0)
images = random.permutation(load_digits().data > 7).astype(float)
train, test = images[:1500], images[1500:]
W, a, b = random.normal(0, 0.01, (64, 12)), np.zeros(64), np.zeros(12)
model = pgmdsl.parse(RBM, {"W": W, "a": a, "b": b})

sampler = model.compile(block=1, parameters=["W", "a", "b"], seed=random)
chains = {"v": train[:100]}
for rate in np.linspace(0.4, 0.01, 600):
    # The same 100 chains go on, for five sweeps under each new set of weights.
    chains = sampler.sample(100, start=chains, thin=5, data={"W": W, "a": a, "b": b})
    seen, dreamt = train[random.choice(len(train), 100)], chains["v"]
    up, down = expit(seen @ W + b), expit(dreamt @ W + b)
    W = W + rate * (seen.T @ up - dreamt.T @ down) / 100
    a, b = a + rate * (seen - dreamt).mean(axis=0), b + rate * (up - down).mean(axis=0)

# With so few hidden units, the likelihood can be exact. Leaving out h sums over it.
trained = model.updated(data={"W": W, "a": a, "b": b})
shares = (train.sum(axis=0) + 1) / (len(train) + 2)
for name, logs in (
    ("independent pixels", np.log(np.where(test, shares, 1 - shares)).sum(axis=1)),
    ("the RBM", trained.log_prob({"v": test})),
):
    print(f"P(a held-out pixel, under {name}) = {np.exp(logs.mean() / 64):.3f}")
