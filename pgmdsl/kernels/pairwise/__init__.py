"""Gibbs chains on pairwise Markov random fields."""
