"""A threshold for each band of lengths, since the highest of more windows is higher."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Array
from ..core.hashing import digest
from ..stats.thresholds import min_sample_size, threshold_for

# The first band ends here, and each later one at twice the length of the one before.
SHORT_TOKENS = 128
# Scores differ by about this much between batches and devices. Traffic that shares a context may all score at the
# threshold, and must not be flagged for that.
ROUNDING = 1e-4


def thresholds_by_length(
    windows: Sequence[Array], tokens: Sequence[Sequence[int]], groups: Sequence[str], fpr: float
) -> tuple[float, dict[int, float], int]:
    """Return the threshold, the allowance for transcripts above each length, and the longest length that is covered.

    In each band, the rate holds for the transcripts that reach its upper end, cut there, so one long transcript serves
    every shorter band too. It also holds for those that end in the band, if they are enough, and for the whole sample.
    """
    lengths, names, needed = np.array(list(map(len, windows))), np.array(groups), min_sample_size(fpr)
    # A band at the very end of the data would rest on one transcript, so a large sample stops short of that.
    wanted = int(np.clip(len(set(groups)) // 10, needed, 3 * needed))

    def threshold(rows: Array, end: int, *groupings: Array) -> float:
        peaks = np.array([windows[row][:end].max() for row in np.flatnonzero(rows).tolist()])
        usable = [each[rows].tolist() for each in (names, *groupings) if len(set(each[rows])) >= needed]
        return max((threshold_for(peaks, each, fpr) for each in usable), default=-np.inf)

    first = max(threshold(lengths > 0, SHORT_TOKENS), threshold(lengths <= SHORT_TOKENS, SHORT_TOKENS))
    allowances, low = dict[int, float](), SHORT_TOKENS
    while True:
        # Transcripts that begin alike, as with one long system prompt, count once.
        contexts = np.array([digest(each[:low]) if len(each) > low else "" for each in tokens])
        high = min(2 * low, *(_reached_by(wanted, lengths, each) for each in (names, contexts)))
        if high <= low:
            break
        own = max(threshold(lengths >= high, high, contexts), threshold((lengths > low) & (lengths <= high), high))
        allowances[low], low = max(0.0, own - first, *allowances.values()), high
    taken_off = np.array([0.0, *allowances.values()])[np.searchsorted(list(allowances), lengths)]
    whole = threshold_for(np.array([each.max() for each in windows]) - taken_off, groups, fpr)
    return max(first, whole) + ROUNDING, allowances, min(low, int(lengths.max()))


def _reached_by(count: int, lengths: Array, groups: Array) -> int:
    """The greatest length that ``count`` of the groups reach, or 0 if there are fewer."""
    longest = sorted(dict(sorted(zip(groups.tolist(), lengths.tolist(), strict=True))).values())
    return int(longest[-count]) if len(longest) >= count else 0
