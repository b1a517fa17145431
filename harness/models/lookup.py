"""Answer requests from the cache, and have the backend compute what it lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..arrays import Array
from ..cache import Store
from .requests import Capture, Request

Compute = Callable[[Sequence[Request]], Iterable[tuple[Request, Array]]]


def answered(
    store: Store, compute: Compute, depth: int, wanted: Sequence[Request], free: Sequence[Request] = ()
) -> Iterator[tuple[list[int], Array]]:
    """Each distinct value as it comes, with its places in ``wanted``.

    ``free`` is what their passes give at no cost: it is only cached.
    """
    rows, missing = defaultdict(list), {}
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
    entry = store.get(request.key)
    if entry is None or (isinstance(request, Capture) and len(entry["value"]) <= request.depth):
        return None
    return entry["value"]


def _deepened(store: Store, request: Request, depth: int) -> Request:
    """A prompt that is asked for a second time, deeper, goes all the way, so that there is no third."""
    if isinstance(request, Capture) and request.depth < depth and store.get(request.key) is not None:
        return replace(request, depth=depth)
    return request
