"""The `Distribution` protocol, its registry, and the base classes for the usual cases."""
