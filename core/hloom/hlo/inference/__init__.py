"""Shape inference. Each rule checks an instruction's operands and attributes and returns its shape.

Where an op leaves part of its result open, such as a `convert`'s type, the rule reads that part
from the shape that the instruction already has.
"""
