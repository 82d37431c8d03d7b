"""An energy-based model over the latent code of a small generator of digits. Needs scikit-learn.

The code has a normal prior, and an energy that is low where a classifier sees a 3 in the output.
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor

import pgmdsl

images, labels = load_digits(return_X_y=True)
images = images / 16
codes = PCA(8, whiten=True, random_state=0).fit_transform(images)
with warnings.catch_warnings(action="ignore"):  # a rough fit will do
    generator = MLPRegressor(
        hidden_layer_sizes=[32], activation="tanh", max_iter=150, random_state=0
    ).fit(codes, images)
critic = LogisticRegression(max_iter=1000).fit(images, labels == 3)

PRIOR = """
data A, a, B, b, w, c
node z[0..7] : normal(mean = 0, sd = 1)
node image[0..63] | z = tanh(z @ A + a) @ B + b
"""
ENERGY = "energy 4 * softplus(-(w @ image + c))"
(A, B), (a, b) = generator.coefs_, generator.intercepts_
weights = {"A": A, "a": a, "B": B, "b": b, "w": critic.coef_[0], "c": critic.intercept_[0]}

# Chains start from the nodes' prior. Each then gives one draw, its hundredth.
start = pgmdsl.parse(PRIOR, data=weights).sample(4096, "image", seed=0)
model = pgmdsl.parse(PRIOR + ENERGY, data=weights)
moved = model.sample(4096, "image", method="mala", chains=4096, warmup=99, seed=0)

for title, draws in (("at the start", start), ("after 100 MALA steps", moved)):
    share = critic.predict(draws["image"]).mean()
    print(f"{title}: P(the classifier sees a 3) = {share:.3f}")
    shades = np.array(list(" .:*#"))[(draws["image"][:8] * 5).clip(0, 4).astype(int)]
    for row in shades.reshape(8, 8, 8).swapaxes(0, 1):
        print("   ".join(map("".join, row)))
