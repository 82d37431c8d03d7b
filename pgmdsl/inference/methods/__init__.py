"""The inference methods. Each module here registers one, and is found without being listed."""
