"""64-lane vectors, with table lookups, random numbers and elementary functions."""
