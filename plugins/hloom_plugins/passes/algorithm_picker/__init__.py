"""Choose an algorithm for each convolution call, by estimate or by timing."""

from __future__ import annotations

import sys

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, Algorithm, ConvCall
from hloom_plugins.passes.algorithm_picker.results import Results


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "conv_scratch_limit",
        default=4 << 30,
        minimum=0,
        help="Most scratch memory that one convolution may use, in bytes.",
    )
    flags.add(
        "conv_algorithm",
        default="",
        help="The algorithm to pick for each convolution that it is offered for.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("algorithm-picker", pick_algorithms)


def pick_algorithms(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Record an algorithm in each convolution call's backend config, and size its scratch."""
    support = hooks.hloom_conv_support(flags=flags)
    calls = {x: call for x in module.executed_instructions() if (call := ConvCall.of(x))}
    if support is None or not calls:
        return
    tuning = support.tuning()
    results = Results(tuning)
    alike: dict[tuple[str, str | None], list[hlo.Instruction]] = {}
    for inst, call in calls.items():
        alike.setdefault((call.signature, call.config.algorithm), []).append(inst)

    picks: dict[hlo.Instruction, Algorithm] = {}
    to_time: dict[hlo.Instruction, list[Algorithm]] = {}
    names: set[str] = set()
    for (signature, recorded), (first, *_) in alike.items():
        offered = _offered(first, calls[first], flags, hooks)
        names.update(offered)
        wishes = recorded, flags.conv_algorithm, results.algorithm_for(signature)
        runnable = [each for each in offered.values() if each.prepare]
        if wished := next((offered[name] for name in wishes if name in offered), None):
            picks[first] = wished
        elif tuning.is_on and runnable:
            to_time[first] = runnable
        else:
            picks[first] = min(offered.values(), key=lambda each: (each.cost, each.scratch_bytes))
    if (wish := flags.conv_algorithm) and wish not in names:
        message = f"conv_algorithm '{wish}' is offered for no convolution"
        hloom.warn(message + hloom.suggestion(wish, names))
    if to_time:
        picks |= _timed(to_time, calls, results)
    results.save()

    for group in alike.values():
        for inst in group:
            _record(inst, picks[group[0]])


def _offered(
    inst: hlo.Instruction, call: ConvCall, flags: hloom.Flags, hooks: hloom.Hooks
) -> dict[str, Algorithm]:
    answers = hooks.hloom_conv_algorithms(call=call, flags=flags, hooks=hooks)
    offered: dict[str, Algorithm] = {}
    for algorithm in (each for answer in answers for each in answer):
        if offered.setdefault(algorithm.name, algorithm) is not algorithm:
            raise hloom.PluginError(f"the algorithm '{algorithm.name}' is offered twice")
    if not offered:
        raise hloom.UnsupportedError(f"no plugin offers an algorithm for {inst.name}")
    least = min(each.scratch_bytes for each in offered.values())
    if least > flags.conv_scratch_limit:
        raise hloom.HloomError(
            f"{inst.name} needs at least {least} bytes of scratch, "
            f"but conv_scratch_limit is {flags.conv_scratch_limit}"
        )
    return {
        k: each for k, each in offered.items() if each.scratch_bytes <= flags.conv_scratch_limit
    }


def _timed(
    candidates: dict[hlo.Instruction, list[Algorithm]],
    calls: dict[hlo.Instruction, ConvCall],
    results: Results,
) -> dict[hlo.Instruction, Algorithm]:
    import click

    from hloom_plugins.passes.algorithm_picker import trials

    picks = {}
    label, hidden = "Tuning convolutions", not sys.stderr.isatty()
    progress = click.progressbar(
        candidates, label=label, hidden=hidden, show_pos=True, file=sys.stderr
    )
    with progress as instructions:
        for inst in instructions:
            best = trials.fastest(inst.name, calls[inst], candidates[inst])
            picks[inst] = best.algorithm
            results.add(calls[inst].signature, best.algorithm.name, best.seconds)
    return picks


def _record(inst: hlo.Instruction, algorithm: Algorithm) -> None:
    call = ConvCall.of(inst)  # Anew, since its operands may have been replaced.
    assert call is not None
    config = call.config._replace(algorithm=algorithm.name)
    if (config, algorithm.scratch_bytes) == (call.config, call.scratch_bytes):
        return
    scratch = hlo.Shape.array(hlo.DType.U8, [algorithm.scratch_bytes])
    new = inst.clone(shape=hlo.Shape.tuple_of([call.result, scratch]), backend_config=str(config))
    if algorithm.scratch_bytes == call.scratch_bytes:
        inst.replace_with(new)
    else:  # The users still see the old shape. The tuple simplifier removes the wrapper.
        unused = hlo.full(inst.shape.elements[1], 0)
        inst.replace_with(hlo.tuple(hlo.get_tuple_element(new, 0), unused))
        new.name = inst.name
    hloom.vlog(1, REPLACING, inst, new)
