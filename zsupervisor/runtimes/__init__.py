"""One adapter for each agent runtime, all behind the seam in `seam`."""
