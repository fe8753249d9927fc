"""What every version of the fused op shares, including those that run without torch."""

EPSILON = 1e-5
