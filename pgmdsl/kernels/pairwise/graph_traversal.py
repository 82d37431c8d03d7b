"""One pass over a large graph, for its neighbour lists, connected components and colouring."""

from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.kernels.simd.simd_vectors import inline_always


@inline_always
def traverse_graph(graph: Adjacency, marks: Ints) -> None:
    """Fill `graph`. On entry `graph.offsets` is 0, and `graph.component` and `marks` are -1.

    `marks` has one entry more than there are vertices.
    """
    offsets, pairs, vertex_count = graph.offsets, graph.pairs, len(graph.order)
    for e in range(len(pairs)):
        for end in range(2):
            offsets[pairs[e, end]] += 1
    for v in range(vertex_count):
        offsets[v + 1] += offsets[v]
    for e in range(len(pairs) - 1, -1, -1):
        for end in range(2):
            v = pairs[e, end]
            offsets[v] -= 1
            graph.neighbours[offsets[v]], graph.edges[offsets[v]] = pairs[e, 1 - end], e

    tail, is_bipartite = 0, True
    for root in range(vertex_count):
        if graph.component[root] < 0:
            graph.order[tail] = root
            graph.component[root] = root
            graph.colour[root] = 0
            graph.gauge[root] = 0
            head, tail = tail, tail + 1
            while head < tail:
                v = graph.order[head]
                for i in range(offsets[v], offsets[v + 1]):
                    u = graph.neighbours[i]
                    if graph.component[u] < 0:
                        graph.order[tail], graph.component[u], graph.colour[u] = (
                            u,
                            root,
                            1 - graph.colour[v],
                        )
                        graph.gauge[u] = graph.gauge[v] ^ graph.is_repulsive[graph.edges[i]]
                        tail += 1
                    is_bipartite &= graph.colour[u] != graph.colour[v]
                head += 1

    # Colour greedily in declaration order, which gives a lattice a regular pattern.
    for v in range(0 if is_bipartite else vertex_count):
        for i in range(offsets[v], offsets[v + 1]):
            if graph.neighbours[i] < v:
                marks[graph.colour[graph.neighbours[i]]] = v
        colour = 0
        while marks[colour] == v:
            colour += 1
        graph.colour[v] = colour
