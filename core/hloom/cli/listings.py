"""The subcommands that show the settings: `flags`, `passes` and `config`."""

from __future__ import annotations

import itertools
import textwrap

import click

from hloom.cli.options import session_command
from hloom.framework import values
from hloom.framework.config import FORMAT_VERSION, plain
from hloom.framework.flags import Flag
from hloom.framework.session import Session


@session_command
@click.argument("text", default="")
def flags(session: Session, text: str) -> None:
    """List the flags, with their values, owners and sources.

    With TEXT, list only those that have it in their name or their owner's.
    """
    for flag in sorted(session.flags, key=lambda flag: (flag.owner, flag.name)):
        if text in flag.name or text in flag.owner:
            setting = click.style(f"--{flag.name}={values.spelling(flag.value)}", bold=True)
            kind = values.type_name(flag.default)
            click.echo(f"{setting}  ({kind}; owner: {flag.owner}; source: {flag.source})")
            click.echo(_indented(" ".join(_remarks(flag))))


@session_command
def passes(session: Session) -> None:
    """List the passes, with their owners and options."""
    for each in sorted(session.plugins.passes, key=lambda each: each.name):
        click.echo(f"{click.style(each.name, bold=True)}  (owner: {each.owner})")
        options = (f"Option {k}, by default {values.spelling(v)}." for k, v in each.options.items())
        for line in filter(None, itertools.chain([each.help], options)):
            click.echo(_indented(line))


@session_command
def config(session: Session) -> None:
    """Print the resolved config, with all the flags that are set."""
    import yaml

    pipeline = session.config.pipeline
    document = {
        "version": FORMAT_VERSION,
        "backend": session.config.backend,
        "flags": {f.name: plain(f.value) for f in session.flags if f.source != "default"},
        "checkers": [checker.as_data() for checker in pipeline.checkers],
        "passes": [step.as_data() for step in pipeline.steps],
    }
    click.echo(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), nl=False)


def _remarks(flag: Flag) -> list[str]:
    remarks = [flag.help]
    if flag.choices is not None:
        remarks.append(f"Choices: {', '.join(map(values.spelling, flag.choices))}.")
    if flag.value != flag.default:
        remarks.append(f"Default: {values.spelling(flag.default) or 'empty'}.")
    return remarks


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")
