"""Look requests up in the cache, and have the backend compute the misses."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..core.arrays import Array
from ..core.cache import Store
from ..core.requests import CachedRequest, Capture, Generate
from .runtime import Runtime

Compute = Callable[[Sequence[CachedRequest]], Generator[Sequence[tuple[Any, Array]]]]


def get_or_compute(
    runtime: Runtime,
    store: Store,
    compute: Compute,
    depth: int,
    receive: Callable[[list[int], Array], object],
    wanted: Sequence[CachedRequest],
    free: Sequence[CachedRequest] = (),
) -> None:
    """Call ``receive(indices, value)`` for each distinct request in ``wanted``, with its indices in that list.

    ``free`` holds requests that the same forward passes can answer at no extra cost. Their results are cached for
    later, but are not passed to ``receive``.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    missing: dict[str, CachedRequest] = {}
    for place, request in enumerate(wanted):
        rows[request.key].append(place)
        missing.setdefault(request.key, request)

    # The captures that are cached, but stop at too early a layer.
    shallow: set[str] = set()

    def hits(requests: Iterable[CachedRequest]) -> Iterator[tuple[str, Array]]:
        for request, value in _cached(runtime, store, requests):
            if _is_deep_enough(request, value):
                yield request.key, value
            else:
                shallow.add(request.key)

    def receive_hits() -> None:
        for key, value in hits(list(missing.values())):
            del missing[key]
            receive(rows[key], value)

    receive_hits()
    if not missing:
        return
    with runtime.lock, store.lock():
        receive_hits()  # Another process may have computed them while this one waited for the lock.
        if not missing:
            return
        passed = {request.row for request in missing.values()}
        extra = {request.key: request for request in free if request.row in passed}
        for key, _ in hits(list(extra.values())):
            del extra[key]
        # A prompt that needs a second pass gets every layer, so that it never needs a third.
        requests = [
            replace(request, depth=depth) if isinstance(request, Capture) and request.key in shallow else request
            for request in (*missing.values(), *extra.values())
        ]
        with closing(compute(requests)) as passes:
            for results in passes:
                store.put_batch({request.key: _sealed(request, value) for request, value in results})
                for request, value in results:
                    if request.key in missing:
                        receive(rows[request.key], value)


def _cached(runtime: Runtime, store: Store, requests: Iterable[CachedRequest]) -> Iterator[tuple[CachedRequest, Array]]:
    """Yield the requests that have an entry, each with its value: from memory if that will do, or else from disk."""
    in_memory, on_disk = [], {}
    for request in requests:
        with runtime.recent_lock:
            value = runtime.recent.get((store, request.key))
        if value is not None and _is_deep_enough(request, value):
            in_memory.append(request.key)
            yield request, value
        else:
            on_disk[request.key] = request
    store.mark_used(in_memory)
    for key, stored in store.get_batch(on_disk):
        with runtime.recent_lock:
            runtime.recent[store, key] = value = _sealed(on_disk[key], stored)
        yield on_disk[key], value


def _is_deep_enough(request: CachedRequest, value: Array) -> bool:
    return not isinstance(request, Capture) or len(value) > request.depth


def _sealed(request: CachedRequest, value: Array) -> Array:
    """Encrypt a reply, or decrypt it. Other results are stored as they are."""
    return request.encrypted(value) if isinstance(request, Generate) else value
