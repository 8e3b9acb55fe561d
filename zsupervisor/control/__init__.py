"""The control socket: its server, its clients, and starting the daemon behind it."""
