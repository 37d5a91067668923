"""Choose an algorithm for each convolution call, by estimate or by timing."""

from __future__ import annotations

import sys

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, Algorithm, ConvCall
from hloom_plugins.passes.algorithm_picker.choices import Choice, Hookspecs
from hloom_plugins.passes.algorithm_picker.results import Results

_ESTIMATED = "estimated"


@hloom.hookimpl
def hloom_add_hookspecs(hookspecs: hloom.Hookspecs) -> None:
    hookspecs.add(Hookspecs)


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

    choices: dict[hlo.Instruction, Choice] = {}
    to_time: list[hlo.Instruction] = []
    for (signature, recorded), group in alike.items():
        first = group[0]
        offered = _offered(first, calls[first], flags, hooks)
        usable = _within_scratch_limit(first, offered, flags.conv_scratch_limit)
        too_large = dict.fromkeys(offered.keys() - usable, "it exceeds conv_scratch_limit")
        wishes = {
            "recorded in the module": recorded,
            "asked for by conv_algorithm": flags.conv_algorithm,
            "loaded from tuning results": results.algorithm_for(signature),
        }
        cheapest = min(usable.values(), key=lambda each: (each.cost, each.scratch_bytes))
        granted = ((usable[name], why) for why, name in wishes.items() if name in usable)
        pick, reason = next(granted, (cheapest, _ESTIMATED))
        names = [inst.name for inst in group]
        choices[first] = Choice(
            names, calls[first], [*offered.values()], pick, reason, {}, too_large
        )
        if reason == _ESTIMATED and tuning.is_on and any(x.prepare for x in usable.values()):
            to_time.append(first)
    known = {each.name for choice in choices.values() for each in choice.usable}
    if (wish := flags.conv_algorithm) and wish not in known:
        message = f"conv_algorithm '{wish}' is offered for no convolution"
        hloom.warn(message + hloom.suggestion(wish, known))
    if to_time:
        choices |= _timed({inst: choices[inst] for inst in to_time}, results)
    results.save()

    for group in alike.values():
        hooks.hloom_conv_picked(choice=choices[group[0]])
    for group in alike.values():
        for inst in group:
            _record(inst, choices[group[0]].algorithm)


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
    return offered


def _within_scratch_limit(
    inst: hlo.Instruction, offered: dict[str, Algorithm], limit: int
) -> dict[str, Algorithm]:
    least = min(each.scratch_bytes for each in offered.values())
    if least > limit:
        raise hloom.HloomError(
            f"{inst.name} needs at least {least} bytes of scratch, "
            f"but conv_scratch_limit is {limit}"
        )
    return {name: each for name, each in offered.items() if each.scratch_bytes <= limit}


def _timed(
    estimates: dict[hlo.Instruction, Choice], results: Results
) -> dict[hlo.Instruction, Choice]:
    import click

    from hloom_plugins.passes.algorithm_picker import trials

    choices = {}
    label, hidden = "Tuning convolutions", not sys.stderr.isatty()
    progress = click.progressbar(
        estimates.items(), label=label, hidden=hidden, show_pos=True, file=sys.stderr
    )
    with progress as items:
        for inst, choice in items:
            runnable = [each for each in choice.usable if each.prepare]
            seconds, faults = trials.race(inst.name, choice.call, runnable)
            best = trials.fastest(runnable, seconds)
            choices[inst] = choice._replace(
                algorithm=best, reason="timed", seconds=seconds, faults=choice.faults | faults
            )
            results.add(choice.call.signature, best.name, seconds[best.name])
    return choices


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
