"""Drop a copy wherever the lifetimes of its two buffers let them be one."""

from __future__ import annotations

import collections

from hloom.runtime.steps import Branch, Buffer, Copy, Loop, Prepare, Run, Step, walk


class Merger:
    def __init__(self) -> None:
        self._merged: dict[Buffer, Buffer] = {}

    def end_block(
        self, steps: list[Step], own: set[Buffer], moves: list[tuple[Buffer, Buffer]]
    ) -> list[Copy]:
        """Merge what a block allows, and return the copies that its closing `moves` still need.

        Each move is a source and a target. Nothing after the block sees the buffers in `own`.
        """
        uses: dict[Buffer, list[int]] = collections.defaultdict(list)
        for time, step in enumerate(steps):
            for buffer in dict.fromkeys(map(self.find, step.buffers())):
                uses[buffer].append(time)
        for source, _ in moves:
            uses[self.find(source)].append(len(steps))

        def merge(buffer: Buffer, into: Buffer) -> None:
            self._merged[buffer] = into
            into.values += buffer.values
            earlier, later = uses[into], uses.pop(buffer)
            uses[into] = [min(earlier[:1] + later[:1]), max(earlier[-1:] + later[-1:])]
            own.discard(buffer)

        for time, step in enumerate(steps):
            if isinstance(step, Copy):
                source, target = self.find(step.source), self.find(step.target)
                if source in own and uses[source][-1] == time:
                    merge(target, into=source)
        final = {target for _, target in moves}
        for source, target in moves:
            source = self.find(source)
            if source in own and source not in final and source.size == target.size:
                born, last_use = uses[source][0], (uses[target] or [-1])[-1]
                if last_use < born or (
                    last_use == born < len(steps)
                    and self._may_overwrite(steps[born], target, source)
                ):
                    merge(source, into=target)
        for time, step in enumerate(steps):
            for operand, result in sorted(step.needs.overwrites) if isinstance(step, Run) else ():
                assert isinstance(step, Run)
                old, new = self.find(step.operands[operand]), self.find(step.results[result])
                are_private = {old, new} <= own and final.isdisjoint((old, new))
                is_handover = are_private and uses[old][-1] == time == uses[new][0]
                if is_handover and self._may_overwrite(step, old, new):
                    merge(new, into=old)
        return _in_sequence({target: self.find(source) for source, target in moves})

    def _may_overwrite(self, step: Step, old: Buffer, new: Buffer) -> bool:
        if not isinstance(step, Run):
            return False
        results = [self.find(buffer) for buffer in step.results]
        readers = [i for i, buffer in enumerate(step.operands) if self.find(buffer) is old]
        return (
            new in results
            and old not in results
            and all((i, results.index(new)) in step.needs.overwrites for i in readers)
        )

    def find(self, buffer: Buffer) -> Buffer:
        while buffer in self._merged:
            buffer = self._merged[buffer]
        return buffer

    def resolved(self, steps: list[Step]) -> list[Step]:
        """Name each buffer by what it was merged into, and drop the copies that do nothing."""
        for step in walk(steps):
            match step:
                case Run():
                    step.operands = list(map(self.find, step.operands))
                    step.results = list(map(self.find, step.results))
                case Copy() | Prepare():
                    step.source, step.target = map(self.find, step.buffers())
                case Loop():
                    step.predicate = self.find(step.predicate)
                    step.condition, step.body = map(self._useful, (step.condition, step.body))
                case Branch():
                    step.selector = self.find(step.selector)
                    step.branches = list(map(self._useful, step.branches))
        return self._useful(steps)

    def _useful(self, steps: list[Step]) -> list[Step]:
        def is_idle(copy: Copy) -> bool:
            return not copy.target.size or self.find(copy.source) is self.find(copy.target)

        return [step for step in steps if not (isinstance(step, Copy) and is_idle(step))]


def _in_sequence(sources: dict[Buffer, Buffer]) -> list[Copy]:
    """Order simultaneous copies. A source that is also overwritten is saved first."""
    sources = {target: source for target, source in sources.items() if source is not target}
    saved = {source: Buffer(source.size) for source in sources.values() if source in sources}
    return [
        *(Copy(source, spare) for source, spare in saved.items()),
        *(Copy(saved.get(source, source), target) for target, source in sources.items()),
    ]
