"""The binary search that `nightly` and `bisect` share."""

from collections.abc import Callable


def last_good(count: int, good: Callable[[int], bool | None]) -> tuple[int, int]:
    """Search 0..count-1, the last first, for the last good index (or -1) and the first bad one (or count).

    `good` gives None when it may not try any more.
    """
    low, high, probe = -1, count, count - 1
    while high - low > 1 and (verdict := good(probe)) is not None:
        low, high = (probe, high) if verdict else (low, probe)
        probe = (low + high) // 2
    return low, high


def first_bad(count: int, good: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last good index and the first bad one, given that 0 is good and the last is bad. None skips one."""
    left = list(range(count))
    while True:
        asked: list[int] = []

        def ask(place: int, left: list[int] = left, asked: list[int] = asked) -> bool | None:
            asked.append(left[place + 1])
            return good(asked[-1])

        low, high = (place + 1 for place in last_good(len(left) - 1, ask))
        if high - low == 1:
            return left[low], left[high]
        left = [index for index in left[low : high + 1] if index != asked[-1]]
