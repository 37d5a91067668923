"""Cumulative sums and their kin. A team moves along each row, one vector for each thread."""

from __future__ import annotations

import functools

from hloom.codegen import elementwise, indexing
from hloom.codegen.index import Index, lanes
from hloom.codegen.reducers import Reducer, Values
from hloom.codegen.values import Value, concatenate
from hloom_plugins.backends.gpu.kernels.rows import Rows
from hloom_plugins.backends.gpu.kernels.teams import Formation, Team, widest
from hloom_plugins.backends.gpu.site import Site, power_of_two
from hloom_plugins.backends.gpu.threads import WARP

_LARGEST_TEAM = 512
_MANY_ROWS = 4096  # Enough for each to be left to one thread, if neighbours in memory are too.


def generate(site: Site) -> bool:
    root = site.body.root
    found = indexing.cumulation(root)
    if found is None or root.operands != tuple(site.body.parameters):
        return False
    results = [shape for _, shape in root.shape.leaves()]
    arrays, initials = root.operands[: len(results)], root.operands[len(results) :]
    length, is_minor = results[0].dims[found.axis], arrays[0].shape.strides[found.axis] == 1
    count = results[0].size // length
    width = widest(length, 4) if is_minor else 1
    size = min(power_of_two(length // width), _LARGEST_TEAM)
    size = 1 if count >= _MANY_ROWS and not is_minor else size
    formation = Formation(count, size, 1, max(size, 128))

    with site.launch(formation.blocks, formation.threads) as frame:
        k, team = frame.k, Team(frame, formation)
        source = Rows([frame.inputs[x] for x in arrays], [x.shape for x in arrays], found.axis)
        target = source.like(frame.outputs[root], results)
        scanner = _Scanner(team, Reducer(k, root.attr("to_apply")), found.backwards)
        carried = [k.variable(frame.inputs[x][0]) for x in initials]
        with k.loop(-(-length // (size * width))) as step:
            number, last = step * size + team.member, length // width - 1
            place = k.least(number, last)
            at = team.row, (last - place if found.backwards else place) * width + lanes(width)
            totals, carry = scanner.scan([x.value for x in carried], source[at], width)
            with k.when(k.value(number) <= last if number.high > last else None):
                target[at] = [
                    elementwise.rounded(x, shape.dtype)
                    for x, shape in zip(totals, results, strict=True)
                ]
            for variable, value in zip(carried, carry, strict=True):
                variable.value = value
    return True


class _Scanner:
    def __init__(self, team: Team, reducer: Reducer, backwards: bool) -> None:
        self._team, self._frame = team, team.frame
        self._reducer, self._backwards = reducer, backwards

    def scan(self, carry: Values, vectors: Values, width: int) -> tuple[Values, Values]:
        """The running totals in this thread's lanes, and the total after all of the team's."""
        order = range(width)[:: -1 if self._backwards else 1]
        own = [[x.lane(i) for x in vectors] for i in order]
        running, carry = self._before(carry, functools.reduce(self._combine, own))
        totals = {}
        for lane, values in zip(order, own, strict=True):
            totals[lane] = running = self._combine(running, values)
        lanes_of_each = zip(*(totals[lane] for lane in range(width)), strict=True)
        return [concatenate(each) for each in lanes_of_each], carry

    def _before(self, carry: Values, total: Values) -> tuple[Values, Values]:
        """Scan the members' totals: within each warp by shuffles, and then across the warps."""
        frame, member, size = self._frame, self._team.member, self._team.formation.size
        k, span = frame.k, min(size, WARP)
        thread, lane = k.value(frame.thread), k.value(member % span)
        for distance in (1 << bit for bit in range(span.bit_length() - 1)):
            earlier = self._combine(self._from(thread - distance, total), total)
            total = self._select(lane >= distance, earlier, total)
        if size <= WARP:
            before, after = carry, self._combine(carry, self._from(thread | span - 1, total))
        else:
            before, after = self._across_warps(carry, total, member // WARP)
        previous = self._combine(before, self._from(thread - 1, total))
        return self._select(lane > 0, previous, before), after

    def _across_warps(self, carry: Values, total: Values, warp: Index) -> tuple[Values, Values]:
        frame, warps = self._frame, self._team.formation.size // WARP
        k, mailboxes = frame.k, self._team.mailboxes(total, frame.count // WARP)
        with k.when(k.value(frame.thread % WARP).equals(WARP - 1)):
            for mailbox, value in zip(mailboxes, total, strict=True):
                mailbox[frame.thread // WARP] = value
        frame.barrier()
        before, first = carry, frame.thread // (warps * WARP) * warps
        for other in range(warps):
            carry = self._combine(carry, [mailbox[first + other] for mailbox in mailboxes])
            before = self._select(k.value(warp) > other, carry, before)
        frame.barrier()  # The next step writes to the mailboxes again.
        return before, carry

    def _combine(self, earlier: Values, later: Values) -> Values:
        return self._reducer(later, earlier) if self._backwards else self._reducer(earlier, later)

    def _from(self, thread: Value, values: Values) -> Values:
        is_alone = self._team.formation.size == 1
        return values if is_alone else [self._frame.shuffle(x, thread) for x in values]

    def _select(self, condition: Value, a: Values, b: Values) -> Values:
        return [self._frame.k.select(condition, x, y) for x, y in zip(a, b, strict=True)]
