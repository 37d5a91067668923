"""Turn a recorded compilation into the data of each section of the page."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import hloom
from hloom import hlo, runtime
from hloom_plugins.convolution import ConvCall, Role
from hloom_plugins.tools.bench import table
from hloom_plugins.tools.report import memory
from hloom_plugins.tools.report.graph import Graph, Json
from hloom_plugins.tools.report.recording import Recording, Step

if TYPE_CHECKING:
    from hloom_plugins.passes.algorithm_picker.choices import Choice

MOST_DIFF_LINES = 20_000

Places = Mapping[hlo.Instruction, tuple[int, int]]


def everything(
    session: hloom.Session,
    recording: Recording,
    profile: Sequence[table.Row],
    failure: Exception | None,
) -> Json:
    """Places refer to the first graph. A pass that failed may have left none worth drawing."""
    stages = {"after the passes": recording.latest} if recording.is_optimized else {}
    stages["before the passes"] = recording.original
    graphs = {stage: Graph(module) for stage, module in stages.items()}
    places = next(iter(graphs.values())).places
    plan = recording.program and recording.program.plan
    calls = _calls_by_name(recording.latest) if recording.is_optimized else {}
    return {
        "name": recording.original.name,
        "backend": session.config.backend,
        "error": failure and str(failure),
        "instructions": sum(map(len, recording.original.computations)),
        "passes": [_pass(session, step) for step in recording.steps],
        "backendSeconds": recording.backend_seconds,
        "graphs": [graph.data(stage) for stage, graph in graphs.items()],
        "convolutions": [_choice(choice, calls, places) for choice in recording.choices],
        "memory": plan and _memory(plan, places),
        "kernels": [_kernel(row, places) for row in profile],
        "flags": [
            [flag.name, str(flag.value), flag.source, flag.help]
            for flag in session.flags
            if flag.source != "default"
        ],
    }


def _pass(session: hloom.Session, step: Step) -> Json:
    marks = collections.Counter(mark for mark, _ in step.diff)
    definition = session.plugins.passes[step.run.name]
    return {
        "name": step.run.name,
        "pipeline": step.run.pipeline,
        "help": definition.help,
        "plugin": definition.owner,
        "seconds": step.run.seconds,
        "changed": step.run.changed,
        "instructions": step.instructions,
        "added": marks["+"],
        "removed": marks["-"],
        "diff": [mark + text for mark, text in step.diff[:MOST_DIFF_LINES]],
        "omitted": max(len(step.diff) - MOST_DIFF_LINES, 0),
    }


def _calls_by_name(module: hlo.Module) -> dict[str, list[hlo.Instruction]]:
    """Each convolution call, or else the fusion that it has become part of."""
    kernels = collections.defaultdict(list)
    for kernel in module.executed_instructions():
        for inst in kernel.attr("calls").instructions if kernel.opcode == "fusion" else [kernel]:
            if ConvCall.of(inst):
                kernels[inst.name].append(kernel)
    return kernels


def _choice(choice: Choice, calls: Mapping[str, list[hlo.Instruction]], places: Places) -> Json:
    call = choice.call
    window = {
        "window": [dim.size for dim in call.window],
        "stride": [dim.stride for dim in call.window],
    }
    facts = [f"{name} {'x'.join(map(str, sizes))}" for name, sizes in window.items()]
    kernels = (kernel for name in dict.fromkeys(choice.names) for kernel in calls.get(name, ()))
    return {
        "names": choice.names,
        "places": [places[kernel] for kernel in kernels],
        "kind": call.kind.value,
        "window": ", ".join(facts + [f"{call.groups} groups"] * (call.groups > 1)),
        "shapes": {role.name.lower(): str(call.shape(role)) for role in Role},
        "chosen": choice.algorithm.name,
        "reason": choice.reason,
        "offered": [
            {
                "name": each.name,
                "cycles": float(each.cost) if math.isfinite(each.cost) else None,
                "scratch": int(each.scratch_bytes),
                "seconds": choice.seconds.get(each.name),
                "fault": choice.faults.get(each.name),
            }
            for each in choice.offered
        ],
    }


def _memory(plan: runtime.Plan, places: Places) -> Json:
    steps, lifetimes = memory.timeline(plan)
    totals = collections.Counter[str]()
    for buffer in plan.buffers:
        is_packed = buffer.kind == "constant" and buffer.contents is None
        totals["packed" if is_packed else buffer.kind] += buffer.size

    def described(buffer: runtime.Buffer, first: int, last: int) -> Json:
        step = _step(steps[first], places)
        holder, index = next((x for x in buffer.values if x[0] in places), (None, ()))
        return {
            "name": holder.name if holder else f"scratch of {step['name']}",
            "place": places[holder] if holder else step["place"],
            "shape": holder
            and str(functools.reduce(lambda x, i: x.elements[i], index, holder.shape)),
            "span": [first, last],
            "offset": buffer.offset,
            "size": buffer.size,
        }

    return {
        "arena": plan.arena_size,
        "totals": {kind: totals[kind] for kind in ("parameter", "constant", "packed", "result")},
        "steps": [_step(step, places) for step in steps],
        "buffers": [described(buffer, *span) for buffer, span in lifetimes.items()],
    }


def _step(step: runtime.Step, places: Places) -> Json:
    if isinstance(step, runtime.Run):
        return {"name": step.inst.name, "place": places.get(step.inst)}
    return {"name": "packing" if isinstance(step, runtime.Prepare) else "copy", "place": None}


def _kernel(row: table.Row, places: Places) -> Json:
    _, result, source = table.labels(row.step)
    figures = {name: value for name, value in row._asdict().items() if name != "step"}
    return _step(row.step, places) | figures | {"result": result, "source": source}
