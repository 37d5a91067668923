# The pipeline of the cpu back end.
version: 1
backend: cpu
checkers: [verifier]
passes:
  - call-inliner
  - pipeline: simplify
    fixed-point: true
    passes:
      - algsimp
      - tuple-simplifier
      - constant-folding
      - cse
      - dce
  - pipeline: layouts
    passes:
      - layout-assignment
      - algsimp: {layout_sensitive: true}
      - cse: {layout_sensitive: true}
  - fusion
  - dce
