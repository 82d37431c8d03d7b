"""Variable elimination: orders, buckets, and the plans derived from them."""
