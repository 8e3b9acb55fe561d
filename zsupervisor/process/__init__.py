"""Running a program so that everything it starts can be ended, and proved to have ended."""
