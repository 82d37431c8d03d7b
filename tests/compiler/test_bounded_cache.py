"""The limits of `BoundedCache`."""

from pgmdsl.compiler.bounded_cache import BoundedCache


def list_values(cache):
    return [value for key in range(10) if (value := cache.get_value(key)) is not None]


def test_the_oldest_entries_are_evicted_by_count_and_by_size():
    cache = BoundedCache(max_entries=4, max_bytes=1000)
    for key in range(6):
        cache.set_value(key, key)
    assert list_values(cache) == [2, 3, 4, 5]
    cache.set_value(6, 6, byte_count=600)
    assert list_values(cache) == [5, 6]


def test_an_oversized_entry_is_retained_until_its_successor_is_built():
    cache = BoundedCache(max_entries=4, max_bytes=1000)
    assert cache.get_or_build(0, lambda: ("large", 10**9)) == "large"
    assert cache.get_or_build(0, lambda: ("other", 0)) == "large"
    assert cache.get_or_build(1, lambda: (list_values(cache), 0)) == []
