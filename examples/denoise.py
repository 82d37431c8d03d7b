"""Restore a noisy picture, with an Ising prior that expects neighbouring pixels to agree."""

import numpy as np

import pgmdsl

MODEL = """
data noisy
const R = len(noisy)
const C = len(noisy[0])
const beta = 0.5
var x[R, C] {-1, 1}
energy -beta * (sum(x[1..R-1, :] * x[0..R-2, :]) + sum(x[:, 1..C-1] * x[:, 0..C-2]))
for i in 0..R-1, j in 0..C-1 {
  node y[i, j] {-1, 1} | x[i, j] : table [[0.85, 0.15], [0.15, 0.85]]
}
evidence y = noisy
"""

rows, columns = np.mgrid[-16:16, -16:16]
ring = np.where(abs(np.hypot(rows, columns) - 9) < 4, 1, -1)
noisy = ring * np.random.default_rng(0).choice([1, -1], ring.shape, p=[0.85, 0.15])

answer = pgmdsl.parse(MODEL, data={"noisy": noisy}).query("x", seed=0)
restored = np.where(answer["x"][1] > 0.5, 1, -1)

for lines in zip(noisy, restored, strict=True):
    print("   ".join("".join("#" if pixel > 0 else "." for pixel in line) for line in lines))
print(f"P(a noisy pixel is wrong) = {(noisy != ring).mean():.3f}")
print(f"P(a restored pixel is wrong) = {(restored != ring).mean():.3f}")
