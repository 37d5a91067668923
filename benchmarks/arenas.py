"""A plugin that notes the size of each compiled program's arena."""

import hloom


class Arenas(hloom.Observer):
    def __init__(self):
        self.sizes = []

    @hloom.hookimpl
    def hloom_observe(self):
        return self

    def compiled(self, executable):
        self.sizes.append(executable.plan.arena_size)
