"""Train an RBM on scikit-learn's 8 x 8 digits, draw new images, and complete half-hidden ones."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

import pgmdsl


def show(title, images):
    print(title)
    for lines in np.reshape(images, (-1, 8, 8)).swapaxes(0, 1):
        print(
            "  ".join(
                "".join("?" if x != x else ".:+#"[round(3 * x)] for x in row) for row in lines
            )
        )


images = (load_digits().data > 7).astype(float)
train, test = images[:-8], images[-8:]
rbm = BernoulliRBM(64, learning_rate=0.05, n_iter=30, random_state=0).fit(train)
model = pgmdsl.from_sklearn(rbm)

# Eight chains, each stopped after 1,000 steps of block Gibbs.
show("new images", model.sample(8, "v", chains=8, warmup=1000, seed=0)["v"])

hidden = np.arange(64) >= 32
halves = np.where(hidden, np.nan, test)
gibbs = model.compile(block=1, warmup=1000, samples=200_000, seed=0)
answers = [gibbs.query("v", evidence={"v": half}) for half in halves]
completed = np.array([answer["v"][1] for answer in answers])
show("upper halves of digits that it has not seen", halves)
show("each pixel's probability given those", completed)
show("the originals", test)
print(f"P(a hidden pixel is guessed right) = {(completed.round() == test)[:, hidden].mean():.3f}")
