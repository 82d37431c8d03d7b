"""Call a sampler from Numba functions: for independent draws, and for a run of days."""

import numpy as np
from numba import njit

import pgmdsl

day = pgmdsl.parse("""
node Yesterday {dry, wet} : table [0.5, 0.5]
node Rain {no, yes} | Yesterday : table [[0.8, 0.2], [0.5, 0.5]]
node Sprinkler {off, on} | Rain : table [[0.6, 0.4], [0.99, 0.01]]
node Grass {dry, wet} | Sprinkler, Rain : table [1, 0,  0.05, 0.95,  0.1, 0.9,  0.05, 0.95]
""")


@njit
def share_with_rain(feed, draws):
    draw, rainy = np.empty(2, np.uint8), 0  # positions: of Rain, and of Grass
    for _ in range(draws):
        feed.fill(draw)
        rainy += draw[0]
    return rainy / draws


@njit
def share_of_wet_days(feed, days):
    draw, wet = np.zeros(2, np.uint8), 0
    for _ in range(days):
        feed.fill(draw, (draw[1],))  # today's grass is the evidence for tomorrow
        wet += draw[1]
    return wet / days


given_wet = day.feed("Rain", "Grass", evidence={"Grass": "wet"}, seed=0)
print(f"P(Rain=yes | Grass=wet) = {share_with_rain(given_wet, 1_000_000):.3f}")

next_day = day.compile(observed=["Yesterday"]).feed("Rain", "Grass", seed=0)
print(f"P(a wet day, in the long run) = {share_of_wet_days(next_day, 100_000):.3f}")
