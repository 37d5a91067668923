# Before the simplifier, which then rounds constant weights while compiling.
version: 1
extends: cpu
insert-before:
  simplify: [mixed-precision]
