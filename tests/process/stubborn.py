"""A child whose descendant does all it can to stay: `stubborn.py`, then orders on stdin.

The descendant double-forks, calls setsid, clears its environment, ignores SIGTERM and holds
stdout, where it prints its pid. The child obeys one line: `exit` or `crash`.
"""

import os
import signal
import sys

if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.execve("/bin/sh", ["sh", "-c", "echo $$; exec /bin/sleep 100"], {})
    os._exit(0)
os.wait()
order = sys.stdin.readline().strip()
if order == "exit":
    sys.exit(7)
if order == "crash":
    os.kill(os.getpid(), signal.SIGUSR1)
signal.alarm(100)
signal.pause()
