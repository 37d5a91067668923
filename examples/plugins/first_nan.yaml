# Right after inlining, while the ops are still those of the source.
version: 1
extends: cpu
insert-after:
  call-inliner: [first-nan]
