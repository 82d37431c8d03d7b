"""The CPDs that a distribution lowers to: tabulated formulas, or terms of the density."""
