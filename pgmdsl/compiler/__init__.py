"""Passes from a `Model` to a `Plan`: condition, prune, eliminate, block, and order the draws."""
