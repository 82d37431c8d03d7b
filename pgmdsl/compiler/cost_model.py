"""Cost model: predicted seconds and bytes.

Decisions use these predictions, never measured time, so that a seed gives the same result under any
load. The rates are those of one AVX-512 core, rounded.
"""


def estimate_ordering_seconds(step_count: float) -> float:
    return 5e-5 + 7e-9 * step_count


def estimate_partition_seconds(axis_count: int) -> float:
    """Estimate the search for the largest mini-buckets; `axis_count` is summed over all factors."""
    return 1e-3 + 1e-6 * axis_count


def estimate_marginals_seconds(entry_count: float, table_count: float = 3) -> float:
    """Estimate both message passes, where each cluster is a product of `table_count` tables."""
    return 1e-9 * entry_count * (4 + 1.5 * table_count)


def estimate_packing_seconds(entry_count: float) -> float:
    """Estimate the conversion of clusters to sampling tables."""
    return 25e-9 * entry_count


def estimate_sampling_seconds(lookup_count: float) -> float:
    return 0.25e-9 * lookup_count


def estimate_table_bytes(message_entries: float, sampling_entries: float = 0) -> float:
    """A message entry holds a weight and a belief. A sampling table is stored in four formats."""
    return 16 * message_entries + 22 * sampling_entries


CHOLESKY_BYTES = 40  # per entry: the factor, its inverse, and the scatter index of the precision


def estimate_cholesky_seconds(squared_counts: float) -> float:
    """Estimate a factorisation and selected inversion from the sum of squared column counts."""
    return 0.6e-9 * squared_counts


# above this time per row, searching for a better elimination order is worthwhile
SLOW_ROW_SECONDS = 2e-5


def estimate_scalar_row_seconds(axis_count: int, bucket_count: float, entry_count: float) -> float:
    """Estimate one case from the axes of all factors and the buckets of its missing values."""
    return 1e-9 * (10 + 6 * axis_count + 80 * bucket_count + 8 * entry_count)


def estimate_vector_row_seconds(axis_count: int, bucket_count: int, entry_count: float) -> float:
    return 1e-9 * (2 + 0.5 * axis_count + 5 * bucket_count + 2.5 * entry_count)
