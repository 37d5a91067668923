# The cpu pipeline with the plugin's pass, after the simplifier has put broadcasts in plain form.
version: 1
extends: cpu
insert-after:
  simplify: [reciprocal]
flags:
  reciprocal_min_reuse: 8
