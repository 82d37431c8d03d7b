"""Variable elimination, and the search for feasible states."""
