import asyncio
import os

from .server import serve

# All that Playwright and Chromium write lands in our working directory, which the daemon removes.
# Chromium binds a socket below TMPDIR and dies if its path passes 107 bytes, hence the alias.
os.environ["HOME"] = os.getcwd()
os.environ["TMPDIR"] = "/proc/self/cwd"

asyncio.run(serve())
