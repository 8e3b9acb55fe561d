"""The daemon. `serve` draws its nursery tree, and `attempt` that of one worker."""
