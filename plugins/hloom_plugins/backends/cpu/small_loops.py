"""Which loops do so little in a round that calling their kernels would cost more than the work."""

from __future__ import annotations

from hloom import runtime
from hloom_plugins.backends.cpu.site import Site

SMALL_BYTES = 1024
_MOST_INSTRUCTIONS = 1000  # LLVM's middle end takes about 0.1 ms for each.


def is_small(loop: runtime.Loop) -> bool:
    instructions = 0
    for step in runtime.walk([loop]):
        match step:
            case runtime.Run(needs=runtime.Needs(kernel=Site() as site)):
                instructions += len(site.body.instructions)
                is_short = site.updates or all(b.size <= SMALL_BYTES for b in step.results)
                if not is_short or any(launch.tasks > 1 for launch in site.launches):
                    return False
            case runtime.Copy():
                instructions += 1
                if step.may_swap or step.target.size > SMALL_BYTES:
                    return False
            case runtime.Run() | runtime.Prepare():
                return False
    return instructions <= _MOST_INSTRUCTIONS


def written(loop: runtime.Loop) -> set[runtime.Buffer]:
    steps = list(runtime.walk([loop]))
    results = {b for step in steps if isinstance(step, runtime.Run) for b in step.results}
    return results | {step.target for step in steps if isinstance(step, runtime.Copy)}
