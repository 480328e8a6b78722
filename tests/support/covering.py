"""Chooses among a test's combinations of parameters, so that a cross product needn't run whole."""

from collections import Counter


def needless(items, groups):
    """Those of one test's slow cases that can go.

    Each of `groups` names some parameters, every combination of which is still in a case that stays.
    """

    def combinations(item):
        values = item.callspec.params
        return {(group, *(repr(values[name]) for name in group.split())) for group in groups}

    of_item = {item: combinations(item) for item in items}
    left = [item for item in items if item.get_closest_marker("slow")]
    met = Counter(each for item in items if item not in left for each in of_item[item])
    while left:
        # Of those that add most, the one whose values have been used least, so that all get their turns.
        best = max(
            left,
            key=lambda item: (len(of_item[item] - met.keys()), -sum(map(met.__getitem__, of_item[item]))),
        )
        if of_item[best] <= met.keys():
            break
        met.update(of_item[best])
        left.remove(best)
    return left
