"""The shared vocabulary: structs, error codes and pure rules. Nothing here does I/O."""
