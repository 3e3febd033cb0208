"""Choose an option for each node so that a sum of tables over a few nodes each is least.

A node with at most three neighbours is eliminated: its tables give way to one over the neighbours, which holds the
least sum for each of their choices. Structured control flow nearly always dissolves that way, and then the result is
exact. Where it does not, the best connected nodes are held to their first option until it does.
"""

from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled

MAX_OPTIONS: Final = 8
FORBIDDEN: Final = 1e60

_MAX_NEIGHBOURS: Final = 3
# The fields of a table: where its entries start, or NONE once it is used up; and three times a node or NONE, its
# stride, and the node's next table.
_START: Final = 0
_NODE: Final = 1
_STRIDE: Final = 4
_NEXT: Final = 7
_TABLE: Final = 10


@final
class Elimination:
    def __init__(self) -> None:
        self.steps: i64 = 0
        # By node.
        self.choice = vec[i64]()
        self._options = vec[i64]()
        self._first_table = vec[i64]()
        # By node and option: its own cost.
        self.own = vec[float]()
        # The tables' entries, and for those that an elimination made, the eliminated node's best option.
        self.entries = vec[float]([0.0] * 256)
        self._best = filled(256, 0)
        self._entries_end: i64 = 0
        self._tables = vec[i64]()
        # Triples of an eliminated node, the table that it left, and where that starts.
        self._eliminated = vec[i64]()
        self._neighbours = filled(_MAX_NEIGHBOURS, NONE)
        self._left = vec[float]()
        self._right = vec[float]()

    def begin(self, options: vec[i64]) -> None:
        """`options` is by node: how many it has."""
        self._options, self.choice = options[:], filled(len(options), 0)
        self._first_table = filled(len(options), NONE)
        self.own = vec[float]([0.0] * (MAX_OPTIONS * len(options)))
        self._tables, self._eliminated = vec[i64](capacity=4 * _TABLE * len(options)), vec[i64]()
        self._entries_end = 0

    def add_table(self, first: i64, second: i64) -> i64:
        """Between two different nodes. Returns where in `entries` to write it, one option of `first` after another."""
        return self._add_table(first, second, NONE)

    def _count(self, node: i64) -> i64:
        return i64(1) if node == NONE else self._options[node]

    def _add_table(self, first: i64, second: i64, third: i64) -> i64:
        table, start = len(self._tables), self._entries_end
        inner, middle = self._count(third), self._count(second)
        self._entries_end += self._count(first) * middle * inner
        while len(self.entries) < self._entries_end:
            self.entries, self._best = (
                extend(self.entries[:], self.entries),
                extend(self._best[:], self._best),
            )
        tables = append(append(append(append(self._tables, start), first), second), third)
        tables = append(append(append(tables, middle * inner), inner), 1)
        for position in range(_MAX_NEIGHBOURS):
            node = tables[table + _NODE + position]
            tables = append(tables, NONE if node == NONE else self._first_table[node])
            if node != NONE:
                self._first_table[node] = table
        self._tables = tables
        return start

    def solve(self) -> float:
        """The least sum found. `choice` then has its options."""
        remaining = vec[i64]([node for node in range(len(self._options))])
        limit: i64 = 1
        while len(remaining):
            kept = vec[i64](capacity=len(remaining))
            for node in remaining:
                if self._options[node] > 1 and self._find_neighbours(node) <= limit:
                    self._eliminate(node)
                elif self._options[node] > 1:
                    kept = append(kept, node)
            self.steps += len(remaining)
            if 8 * len(kept) < 7 * len(remaining) or not len(kept):
                limit = 2
            elif limit < _MAX_NEIGHBOURS:
                limit += 1
            else:
                self._hold_best_connected(kept)
                limit = 2
            remaining = kept
        return self._choose()

    def _position(self, table: i64, node: i64) -> i64:
        tables = self._tables
        return 0 if tables[table + _NODE] == node else 1 if tables[table + _NODE + 1] == node else 2

    def _next_table(self, table: i64, node: i64) -> i64:
        """The node's next that is not used up. Those that are leave its list."""
        tables, link = self._tables, table + _NEXT + self._position(table, node)
        following = tables[link]
        while following != NONE and tables[following + _START] == NONE:
            following = tables[following + _NEXT + self._position(following, node)]
        tables[link] = following
        return following

    def _first_of(self, node: i64) -> i64:
        table = self._first_table[node]
        if table != NONE and self._tables[table + _START] == NONE:
            table = self._first_table[node] = self._next_table(table, node)
        return table

    def _find_neighbours(self, node: i64) -> i64:
        """Those that still have a choice. Counting stops after the limit."""
        neighbours, count = self._neighbours, i64(0)
        neighbours[0] = neighbours[1] = neighbours[2] = NONE
        table = self._first_of(node)
        while table != NONE:
            for position in range(_MAX_NEIGHBOURS):
                other = self._tables[table + _NODE + position]
                if other == NONE or other == node or self._options[other] == 1:
                    continue
                if other != neighbours[0] and other != neighbours[1] and other != neighbours[2]:
                    if count == _MAX_NEIGHBOURS:
                        return count + 1
                    neighbours[count] = other
                    count += 1
            table = self._next_table(table, node)
        return count

    def _hold_best_connected(self, nodes: vec[i64]) -> None:
        ranked: list[int] = []
        for node in nodes:
            count, table = i64(0), self._first_of(node)
            while table != NONE:
                count, table = count + 1, self._next_table(table, node)
            ranked.append(count << 32 | node)
        ranked.sort(reverse=True)
        for packed in ranked[: 1 + len(ranked) // 16]:
            self._options[packed & 0xFFFF_FFFF] = 1

    def _stride(self, table: i64, node: i64) -> i64:
        if node != NONE:
            for position in range(_MAX_NEIGHBOURS):
                if self._tables[table + _NODE + position] == node:
                    return self._tables[table + _STRIDE + position]
        return 0

    def _eliminate(self, node: i64) -> None:
        """Its tables are summed in two parts, those that name the first neighbour and the rest."""
        first, second, third = self._neighbours[0], self._neighbours[1], self._neighbours[2]
        count, firsts, rest = (
            self._options[node],
            self._count(first),
            self._count(second) * self._count(third),
        )
        is_entangled = False
        table = self._first_of(node)
        while table != NONE:
            if self._stride(table, first) and (self._stride(table, second) or self._stride(table, third)):
                is_entangled = True
            table = self._next_table(table, node)
        self._clear(firsts * (rest if is_entangled else 1), rest, node)
        table = self._first_of(node)
        while table != NONE:
            if not self._stride(table, first):
                self._accumulate(self._right, table, node, NONE, second, third)
            elif is_entangled:
                self._accumulate(self._left, table, node, first, second, third)
            else:
                self._accumulate(self._left, table, node, first, NONE, NONE)
            self._tables[table + _START] = NONE
            table = self._next_table(table, node)
        made = len(self._tables)
        at = self._add_table(first, second, third)
        self._eliminated = append(append(append(self._eliminated, node), made), at)
        self.steps += 4 + firsts * rest * count // 32
        entries, best, left, right = self.entries, self._best, self._left, self._right
        for outer in range(firsts):
            for inner in range(rest):
                here, there = (outer * rest + inner if is_entangled else outer) * count, inner * count
                least, chosen = left[here] + right[there], i64(0)
                for option in range(1, count):
                    cost = left[here + option] + right[there + option]
                    if cost < least:
                        least, chosen = cost, option
                entries[at], best[at] = least, chosen
                at += 1
        self._options[node] = 0

    def _clear(self, lefts: i64, rights: i64, node: i64) -> None:
        count = self._options[node]
        if len(self._left) < max(lefts, rights) * count:
            self._left = vec[float]([0.0] * (max(lefts, rights) * count))
            self._right = self._left[:]
        left, right, own = self._left, self._right, self.own
        for at in range(lefts * count):
            left[at] = 0.0
        for inner in range(rights):
            for option in range(count):
                right[inner * count + option] = own[node * MAX_OPTIONS + option]

    def _accumulate(
        self, sums: vec[float], table: i64, node: i64, first: i64, second: i64, third: i64
    ) -> None:
        entries, start, count = self.entries, self._tables[table + _START], self._options[node]
        stride, outer_stride = self._stride(table, node), self._stride(table, first)
        middle_stride, inner_stride = self._stride(table, second), self._stride(table, third)
        middles, inners = self._count(second), self._count(third)
        at: i64 = 0
        for outer in range(self._count(first)):
            for middle in range(middles):
                for inner in range(inners):
                    base = start + outer * outer_stride + middle * middle_stride + inner * inner_stride
                    for option in range(count):
                        sums[at + option] += entries[base + option * stride]
                    at += count

    def _choose(self) -> float:
        """What is left names only nodes that are held to their first option."""
        tables, total = self._tables, 0.0
        for table in range(0, len(tables), _TABLE):
            if tables[table + _START] != NONE:
                total += self.entries[tables[table + _START]]
        for node in range(len(self._options)):
            if self._options[node]:
                total += self.own[node * MAX_OPTIONS]
        for at in range(len(self._eliminated) - 3, -1, -3):
            table, entry = self._eliminated[at + 1], self._eliminated[at + 2]
            for position in range(_MAX_NEIGHBOURS):
                neighbour = tables[table + _NODE + position]
                if neighbour != NONE:
                    entry += self.choice[neighbour] * tables[table + _STRIDE + position]
            self.choice[self._eliminated[at]] = self._best[entry]
        return total
