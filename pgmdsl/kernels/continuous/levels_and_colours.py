"""Two graph traversals that NumPy cannot vectorise. A graph is CSR: `starts` and `targets`."""

from pgmdsl.kernels.continuous.continuous_arrays import Longs
from pgmdsl.kernels.simd.simd_vectors import inline_always


@inline_always
def find_levels(
    starts: Longs, targets: Longs, in_degrees: Longs, queue: Longs, levels: Longs
) -> None:
    """Fill `levels` with the length of the longest path to each vertex."""
    tail = 0
    for v in range(len(in_degrees)):
        if not in_degrees[v]:
            queue[tail], tail = v, tail + 1
    head = 0
    while head < tail:
        v, head = queue[head], head + 1
        for child in targets[starts[v] : starts[v + 1]]:
            levels[child] = max(levels[child], levels[v] + 1)
            in_degrees[child] = in_degrees[child] - 1
            if not in_degrees[child]:
                queue[tail], tail = child, tail + 1


@inline_always
def find_colours(starts: Longs, targets: Longs, colours: Longs, marks: Longs) -> None:
    """Colour the first `len(colours)` vertices greedily, so that those two edges apart differ.

    `colours` and `marks` are -1 on entry.
    """
    for v in range(len(colours)):
        for term in targets[starts[v] : starts[v + 1]]:
            for neighbour in targets[starts[term] : starts[term + 1]]:
                if colours[neighbour] >= 0:
                    marks[colours[neighbour]] = v
        colours[v] = 0
        while marks[colours[v]] == v:
            colours[v] += 1
