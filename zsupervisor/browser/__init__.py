"""The optional browser that ZCode's agent may drive: `host` in the daemon, `engine` apart."""
