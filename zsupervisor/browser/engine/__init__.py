"""The process that drives Chromium. It runs on asyncio, as Playwright needs, outside the daemon."""
