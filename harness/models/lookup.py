"""Answer requests from the cache, and have the backend compute what it lacks."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cachetools import LRUCache

from ..arrays import Array
from ..cache import Store
from .requests import Capture, Generate, Request

Compute = Callable[[Sequence[Request]], Iterable[tuple[Request, Array]]]

# The loaded model has hooks and adapters put on it for each call, so threads take turns. Take it before a store's.
BACKEND_LOCK = threading.RLock()
# Many claims read the same few tiers, one after another.
_recent: LRUCache[tuple[Store, str], Array] = LRUCache(2**28, getsizeof=lambda value: min(value.nbytes + 500, 2**28))
_recent_lock = threading.Lock()


def get_or_compute(
    store: Store,
    compute: Compute,
    depth: int,
    receive: Callable[[list[int], Array], object],
    wanted: Sequence[Request],
    free: Sequence[Request] = (),
) -> None:
    """Hand ``receive`` each distinct value as it comes, after its places in ``wanted``.

    ``free`` is what their passes give at no cost: it is only cached.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    missing: dict[str, Request] = {}
    for place, request in enumerate(wanted):
        rows[request.key].append(place)
        missing.setdefault(request.key, request)

    def take_hits() -> None:
        for key, request in list(missing.items()):
            if (value := _cached(store, request)) is not None:
                del missing[key]
                receive(rows[key], value)

    take_hits()
    if not missing:
        return
    with BACKEND_LOCK, store.lock():
        take_hits()  # Another process may have held the lock to compute them.
        passed = {request.row for request in missing.values()}
        extra = [request for request in free if request.row in passed and _cached(store, request) is None]
        requests = [_deepened(store, request, depth) for request in (*missing.values(), *extra)]
        for request, value in compute(requests) if requests else ():
            store.put(request.key, {"value": request.sealed(value) if isinstance(request, Generate) else value})
            if request.key in missing:
                receive(rows[request.key], value)


def _cached(store: Store, request: Request) -> Array | None:
    place, needed = (store, request.key), request.depth + 1 if isinstance(request, Capture) else 0
    with _recent_lock:
        value = _recent.get(place)
    if value is None or len(value) < needed:
        if (entry := store.get(request.key)) is None or len(entry["value"]) < needed:
            return None
        value = request.sealed(entry["value"]) if isinstance(request, Generate) else entry["value"]
        with _recent_lock:
            _recent[place] = value
    return value


def _deepened(store: Store, request: Request, depth: int) -> Request:
    """A prompt that is asked for a second time, deeper, goes all the way, so that there is no third."""
    if isinstance(request, Capture) and request.depth < depth and store.get(request.key) is not None:
        return replace(request, depth=depth)
    return request
