"""Answer requests from the cache, and have the backend compute what it lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from cachetools import LRUCache

from ..arrays import Array
from ..cache import Store
from .requests import Capture, Request

Compute = Callable[[Sequence[Request]], Iterable[tuple[Request, Array]]]

# Many claims read the same few tiers, one after another.
_recent: LRUCache[tuple[Store, str], Array] = LRUCache(2**28, getsizeof=lambda value: min(value.nbytes + 500, 2**28))


def answered(
    store: Store, compute: Compute, depth: int, wanted: Sequence[Request], free: Sequence[Request] = ()
) -> Iterator[tuple[list[int], Array]]:
    """Each distinct value as it comes, with its places in ``wanted``.

    ``free`` is what their passes give at no cost: it is only cached.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    missing: dict[str, Request] = {}
    for place, request in enumerate(wanted):
        rows[request.key].append(place)
        missing.setdefault(request.key, request)

    def hits() -> Iterator[tuple[list[int], Array]]:
        for key, request in list(missing.items()):
            if (value := _cached(store, request)) is not None:
                del missing[key]
                yield rows[key], value

    yield from hits()
    if not missing:
        return
    with store.lock():
        yield from hits()  # Another process may have held the lock to compute them.
        passed = {request.row for request in missing.values()}
        extra = [request for request in free if request.row in passed and _cached(store, request) is None]
        requests = [_deepened(store, request, depth) for request in (*missing.values(), *extra)]
        for request, value in compute(requests) if requests else ():
            store.put(request.key, {"value": value})
            if request.key in missing:
                yield rows[request.key], value


def _cached(store: Store, request: Request) -> Array | None:
    place, needed = (store, request.key), request.depth + 1 if isinstance(request, Capture) else 0
    if (value := _recent.get(place)) is None or len(value) < needed:
        if (entry := store.get(request.key)) is None or len(entry["value"]) < needed:
            return None
        _recent[place] = entry["value"]
        return entry["value"]
    return value


def _deepened(store: Store, request: Request, depth: int) -> Request:
    """A prompt that is asked for a second time, deeper, goes all the way, so that there is no third."""
    if isinstance(request, Capture) and request.depth < depth and store.get(request.key) is not None:
        return replace(request, depth=depth)
    return request
