"""Shortest paths within a sample. Edges are undirected; parallel edges and self-loops are ignored."""

from collections.abc import Iterable, Iterator, Sequence


def build_adjacency(num_nodes: int, edges: Iterable[tuple[int, int, str]]) -> list[set[int]]:
    neighbors: list[set[int]] = [set() for _ in range(num_nodes)]
    for source, target, _ in edges:
        if source != target:
            neighbors[source].add(target)
            neighbors[target].add(source)
    return neighbors


def compute_distances(neighbors: Sequence[set[int]], starts: Iterable[int]) -> dict[int, int]:
    """Map each reachable node to its hop count from the nearest of `starts`, in ascending order."""
    distances = dict.fromkeys(starts, 0)
    queue = list(distances)
    for node in queue:
        for neighbor in neighbors[node]:
            if neighbor not in distances:
                distances[neighbor] = distances[node] + 1
                queue.append(neighbor)
    return distances


def iter_shortest_paths(neighbors: Sequence[set[int]], source: int, target: int) -> Iterator[list[int]]:
    """Yield all shortest paths from `source` to `target` lazily, since there can be exponentially many."""
    remaining = compute_distances(neighbors, [target])
    stack = [[source]] if source in remaining else []
    while stack:
        path = stack.pop()
        if path[-1] == target:
            yield path
        else:
            next_distance = remaining[path[-1]] - 1
            stack += [[*path, node] for node in neighbors[path[-1]] if remaining[node] == next_distance]
