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
  - fusion
  - dce
