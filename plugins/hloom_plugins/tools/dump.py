"""Write out a compilation's stages: HLO as text or drawn, generated code and the debug JSON."""

from __future__ import annotations

import itertools
import re
import sys
from pathlib import Path

import hloom
from hloom import hlo

_JSON_FLAGS = {backend: f"xla_{backend}_dump_debug_json_to" for backend in ("cpu", "gpu")}
_EVERY_PASS = ".*"
_module_ids = itertools.count()


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "xla_dump_to",
        default="",
        help="Folder for the HLO before and after the passes, and generated code; - is stdout.",
    )
    flags.add(
        "xla_dump_hlo_pass_re",
        default="",
        check=re.compile,
        help="Also dump around each pass whose name has a match; .* dumps after each change.",
    )
    flags.add(
        "xla_dump_hlo_module_re",
        default="",
        check=re.compile,
        help="Dump only the modules whose name has a match.",
    )
    flags.add("xla_dump_large_constants", default=False, help="Keep large constants in dumps.")
    flags.add("xla_dump_hlo_as_dot", default=False, help="Also dump each graph for Graphviz.")
    flags.add("xla_dump_hlo_as_html", default=False, help="Also dump each graph as a web page.")
    for backend, name in _JSON_FLAGS.items():
        flags.add(
            name,
            default="",
            help=f"Folder for the graph, schedule and buffers of each {backend} program, as JSON.",
        )


@hloom.hookimpl
def hloom_observe(compilation: hloom.Compilation) -> hloom.Observer | None:
    flags = compilation.flags
    if not re.search(flags.xla_dump_hlo_module_re, compilation.module.name):
        return None
    family = flags.backend.removesuffix("-emulator")
    json_folder = flags[_JSON_FLAGS[family]].value if family in _JSON_FLAGS else ""
    is_drawn = flags.xla_dump_hlo_as_dot or flags.xla_dump_hlo_as_html
    if flags.xla_dump_to or flags.xla_dump_hlo_pass_re or is_drawn:
        return TextDumper(compilation, json_folder, flags.xla_dump_to or "-")
    return JsonDumper(compilation, json_folder) if json_folder else None


class JsonDumper(hloom.Observer):
    def __init__(self, compilation: hloom.Compilation, json_folder: str) -> None:
        self._module, self._flags = compilation.module, compilation.flags
        self._json_folder = json_folder
        self._id = next(_module_ids)

    def compiled(self, executable: hloom.Executable) -> None:
        if self._json_folder:
            from hloom_plugins.tools.debug_json import debug_json

            self._write(self._json_folder, "debug.json", debug_json(executable, self._id))

    def _write(self, folder: str, stage: str, text: str) -> None:
        # The prefix keeps XLA's own dumps safe in a folder that XLA_FLAGS names for both.
        name = f"hloom_module_{self._id:04}.{self._module.name[:80]}.{stage[-150:]}"
        name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        text = text.rstrip("\n") + "\n"
        if folder == "-":
            sys.stdout.write(f"// {name}\n{text}\n")
            sys.stdout.flush()
            return
        path = Path(folder).expanduser() / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise hloom.HloomError(f"cannot make the folder {folder}: {error.strerror}") from None
        with hloom.write_whole(path) as file:
            file.write(text.encode())
        hloom.vlog(2, "Dumped {}", path)


class TextDumper(JsonDumper):
    """Dumps HLO and generated code as well, under the same module number as the JSON."""

    def __init__(self, compilation: hloom.Compilation, json_folder: str, folder: str) -> None:
        super().__init__(compilation, json_folder)
        self._folder = folder
        self._pattern: str = self._flags.xla_dump_hlo_pass_re
        self._steps = itertools.count()

    def before_passes(self) -> None:
        self._dump("before_optimizations")

    def before_pass(self, run: hloom.PassRun) -> None:
        if self._pattern != _EVERY_PASS:
            self._dump_beside(run, "before")

    def after_pass(self, run: hloom.PassRun) -> None:
        if self._pattern != _EVERY_PASS or run.changed:
            self._dump_beside(run, "after")

    def after_passes(self) -> None:
        self._dump(f"{self._flags.backend}_after_optimizations")

    def artifact(self, suffix: str, text: str) -> None:
        self._write(self._folder, suffix.lstrip("."), text)

    def _dump_beside(self, run: hloom.PassRun, side: str) -> None:
        if self._pattern and re.search(self._pattern, run.name):
            self._dump(f"{next(self._steps):04}.{run.pipeline}.{side}_{run.name}")

    def _dump(self, stage: str) -> None:
        elide = not self._flags.xla_dump_large_constants
        text = hlo.module_text(self._module, elide_constants=elide)
        self._write(self._folder, f"{stage}.txt", text)
        if self._flags.xla_dump_hlo_as_dot:
            from hloom_plugins.tools.report.dot import dot_text

            self._write(self._folder, f"{stage}.dot", dot_text(self._module))
        if self._flags.xla_dump_hlo_as_html:
            from hloom_plugins.tools.report.page import graph_page

            self._write(self._folder, f"{stage}.html", graph_page(self._module, stage))
