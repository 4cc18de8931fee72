"""Each module here exposes `commands`, a list of click commands.

`allocator --help` imports them all, so at the top they import only click and the standard library.
"""
