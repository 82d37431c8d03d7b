"""Sampling from the caller's own Numba code.

The samplers work on many lanes at once, so a `Feed` buffers a batch and serves its draws from
machine code. It calls into Python only for the next batch, so every sampling method supports it.
"""

import os
import time
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from numba import carray, from_dtype, njit, objmode, types
from numba.core import cgutils
from numba.core.extending import NativeValue, models, overload_method, register_model, unbox
from numba.core.imputils import lower_constant
from numpy.typing import NDArray

from pgmdsl.kernels.simd.simd_vectors import define_intrinsic


class BatchProducer(Protocol):
    max_code: int  # the largest state index

    def allocate_buffer(self) -> NDArray[Any]: ...

    def __call__(
        self, rows: NDArray[Any], requested_count: int, evidence: NDArray[np.float64] | None
    ) -> int:
        """Write a batch of draws to `rows` and return their count.

        `evidence` is None if it has not changed.
        """

    def reseed_after_fork(self) -> bool:
        """Reseed in a forked child. Return whether its draws now differ from the parent's."""


_LOCK, _NEXT, _END, _ROWS, _WIDTH, _EVIDENCE, _EVIDENCE_COUNT, _MAX_CODE, _HEADER_SIZE = range(9)

_feeds: WeakValueDictionary[int, Feed] = WeakValueDictionary()  # by the address of the header
_embedded_feeds: list[Feed] = []  # compiled in as constants; that code may outlive other references


class Feed:
    """From `Sampler.feed`. An `@njit` function can take it as an argument, or use it as a global.

    Attributes:
        names: The variables, in the order of a draw's numbers.
        observed: The variables, in the order of the evidence.
    """

    def __init__(
        self, names: tuple[str, ...], observed: tuple[str, ...], producer: BatchProducer
    ) -> None:
        rows, max_code = producer.allocate_buffer(), producer.max_code
        self.names, self.observed, self._rows, self._producer = names, observed, rows, producer
        self._last_evidence = np.full(len(observed), np.nan)
        self._numba_type_ = _FeedType(rows.dtype)
        self._header = header = np.zeros(_HEADER_SIZE, np.int64)
        header[_ROWS:] = (
            rows.ctypes.data,
            len(names),
            self._last_evidence.ctypes.data,
            len(observed),
            max_code,
        )
        self._address = header.ctypes.data
        _feeds[self._address] = self

    def fill(self, out: NDArray[Any], evidence: Any = None) -> None:
        """Write the next draw into `out[variable]`, or the next ones into `out[draw, variable]`.

        A draw holds each state's position, or a continuous variable's value. So does `evidence`,
        an array or tuple with a number for each of `observed`.
        """
        _fill_from_python(self, out, None if evidence is None else np.asarray(evidence))

    def _refill_batch(self, requested_count: int, evidence_changed: bool) -> None:
        header = self._header
        header[_NEXT] = header[_END] = 0
        try:
            header[_END] = self._producer(
                self._rows, requested_count, self._last_evidence if evidence_changed else None
            )
        except BaseException:
            self._last_evidence[:], header[_LOCK] = np.nan, 0
            raise

    def __reduce__(self) -> Any:
        raise TypeError("a Feed belongs to one process; pickle its Sampler")

    def __repr__(self) -> str:
        return f"Feed({len(self.names):,} variables, observed={list(self.observed)})"


def _reset_after_fork() -> None:
    for feed in _feeds.values():
        feed._header[_LOCK] = 0
        if feed._producer.reseed_after_fork():
            feed._header[_NEXT] = feed._header[_END]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class _FeedType(types.Type):  # type: ignore[misc]
    """Numba type of a `Feed`, represented by the address of its header."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.element = from_dtype(dtype)
        super().__init__(f"Feed({dtype})")


@register_model(_FeedType)
class _FeedModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, feed_type: _FeedType) -> None:
        super().__init__(manager, feed_type, cgutils.intp_t)


@unbox(_FeedType)  # type: ignore[untyped-decorator]
def _unbox_feed(feed_type: _FeedType, feed: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(feed, "_address")
    value = c.pyapi.number_as_ssize_t(address)
    c.pyapi.decref(address)
    return NativeValue(value)


@lower_constant(_FeedType)  # type: ignore[untyped-decorator]
def _lower_feed_constant(context: Any, builder: Any, feed_type: _FeedType, feed: Feed) -> Any:
    _embedded_feeds.append(feed)
    return builder.ptrtoint(
        context.add_dynamic_addr(builder, feed._address, "feed"), cgutils.intp_t
    )


@define_intrinsic
def _to_pointer(typing_context: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(address), emit_ir


@define_intrinsic
def _exchange_atomic(typing_context: Any, array: Any, value: Any) -> Any:
    """Set `array[0]` to `value` atomically, and return its previous value."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.atomic_rmw("xchg", data, args[1], "acq_rel")

    return types.int64(array, types.int64), emit_ir


def _refill_feed(address: int, requested_count: int, evidence_changed: bool) -> None:
    _feeds[address]._refill_batch(requested_count, evidence_changed)


@njit  # type: ignore[untyped-decorator]
def _refill_or_yield(address: int, requested_count: int, evidence_changed: bool) -> None:
    with objmode():
        if requested_count:
            _refill_feed(address, requested_count, evidence_changed)
        else:
            time.sleep(0)  # the thread that holds the lock may need the GIL


@overload_method(_FeedType, "fill")
def _overload_fill(feed, out, evidence=None):  # type: ignore[no-untyped-def]
    if not (isinstance(out, types.Array) and out.ndim in (1, 2)):
        return None
    element_type, is_single_draw = feed.element, out.ndim == 1
    if isinstance(out.dtype, types.Float):
        max_storable = 2.0**24
    elif isinstance(element_type, types.Float):
        max_storable = -1.0
    else:
        max_storable = 1.0 if out.dtype == types.boolean else float(out.dtype.maxval)

    def fill_draws(feed, out, evidence=None):  # type: ignore[no-untyped-def]
        header = carray(_to_pointer(feed), _HEADER_SIZE, np.int64)
        last_evidence = carray(_to_pointer(header[_EVIDENCE]), header[_EVIDENCE_COUNT], np.float64)
        width = header[_WIDTH]
        if out.shape[-1] != width:
            raise ValueError("out must have a column for each of the feed's names")
        if header[_MAX_CODE] > max_storable:
            raise ValueError("the type of out cannot hold the draws")
        if (0 if evidence is None else len(evidence)) != len(last_evidence):
            raise ValueError("evidence must have a number for each variable that the feed observes")
        table, evidence_changed = np.expand_dims(out, 0) if is_single_draw else out, False
        while _exchange_atomic(header, 1):
            _refill_or_yield(header.ctypes.data, 0, False)
        if evidence is not None:
            for i in range(len(last_evidence)):
                evidence_changed = evidence_changed or last_evidence[i] != evidence[i]
                last_evidence[i] = evidence[i]
        for draw in range(len(table)):
            if evidence_changed or header[_NEXT] == header[_END]:
                _refill_or_yield(header.ctypes.data, len(table) - draw, evidence_changed)
            rows = carray(_to_pointer(header[_ROWS]), (header[_END], width), element_type)
            row, evidence_changed = rows[header[_NEXT]], False
            for v in range(width):
                table[draw, v] = row[v]
            header[_NEXT] += 1
        if evidence_changed:  # no draw was requested, so the batch is for the old evidence
            last_evidence[:] = np.nan
        _exchange_atomic(header, 0)

    return fill_draws


@njit  # type: ignore[untyped-decorator]
def _fill_from_python(feed: Any, out: Any, evidence: Any) -> None:
    feed.fill(out, evidence)
