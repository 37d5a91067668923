"""A whole program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from hloom.hlo.fuel import burn
from hloom.hlo.graph import Computation, Instruction, post_order
from hloom.hlo.shapes import Signature


class Module:
    """An entry computation and all that it calls."""

    def __init__(
        self,
        name: str,
        entry: Computation,
        *,
        entry_layout: Signature | None = None,
        spare: Iterable[Computation] = (),
        attrs: Mapping[str, str] | None = None,
        debug_tables: str = "",
    ) -> None:
        self.name = name
        self._entry = entry
        self.entry_layout = entry_layout
        """The layouts agreed with the caller, or None where they are left open."""
        self.spare = tuple(spare)
        """Computations to keep although the entry does not reach them."""
        self.attrs = dict(attrs or ())
        """The rest of the `HloModule` line, as text."""
        self.debug_tables = debug_tables
        """The file name and stack frame tables that metadata refers to, as text."""

    @property
    def entry(self) -> Computation:
        return self._entry

    @entry.setter
    def entry(self, entry: Computation) -> None:
        if entry is not self._entry:
            burn(self, "setting the entry")
            self._entry = entry

    @property
    def computations(self) -> list[Computation]:
        """Callees before their callers, so the entry comes last."""
        return post_order((*self.spare, self.entry), lambda c: c.callees)

    @property
    def executed_computations(self) -> list[Computation]:
        """The entry and what control flow runs from it: no fusion's body, and no reducer."""

        def callees(computation: Computation) -> list[Computation]:
            callers = computation.instructions if computation.callees else ()
            flow = (x for x in callers if x.opcode in ("while", "conditional", "call"))
            return [callee for inst in flow for callee in inst.called_computations]

        return post_order([self.entry], callees)

    @property
    def revision(self) -> object:
        """A value that compares unequal after any edit."""
        revisions = [(c, c.revision) for c in self.computations]
        return revisions, self.entry_layout, dict(self.attrs)

    def post_order(self) -> Iterator[Instruction]:
        """Yield every instruction, callees and operands first. Safe to edit under."""
        for computation in self.computations:
            yield from computation.post_order()

    def executed_instructions(self) -> Iterator[Instruction]:
        """Like `post_order`, but only in the `executed_computations`."""
        for computation in self.executed_computations:
            yield from computation.post_order()

    def clone(self) -> Module:
        """Return a deep copy. Constants' values, which are immutable, are shared."""
        twins: dict[Computation, Computation] = {}
        for computation in self.computations:
            twins[computation] = computation.clone(twins)
        return Module(
            self.name,
            twins[self.entry],
            entry_layout=self.entry_layout,
            spare=[twins[c] for c in self.spare],
            attrs=self.attrs,
            debug_tables=self.debug_tables,
        )

    def __str__(self) -> str:
        from hloom.hlo.printer import module_text

        return module_text(self)

    def __repr__(self) -> str:
        return f"<module {self.name}>"
