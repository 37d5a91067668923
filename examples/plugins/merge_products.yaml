# Before the simplifier, which then joins constant weights while compiling.
version: 1
extends: cpu
insert-before:
  simplify: [cse, merge-products]
