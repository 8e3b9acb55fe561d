"""Bounded frames, and the two-way RPC that children speak over them."""
