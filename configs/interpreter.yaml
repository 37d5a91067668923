# The interpreter is the reference that other back ends are checked against, so nothing is optimized.
version: 1
backend: interpreter
checkers: [verifier]
passes: []
