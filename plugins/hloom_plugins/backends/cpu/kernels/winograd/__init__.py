"""Winograd's minimal filtering for 3x3 convolutions: fewer multiplications, more additions.

A tile of outputs is `A' [(G g G') * (B' d B)] A` for filter g and input patch d. Summed over the
channels, the elementwise product in the middle is one matrix product for each place in the patch.
"""
