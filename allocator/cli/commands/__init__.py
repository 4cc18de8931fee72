"""Each module here exposes `commands`, a list of click commands.

All of them are imported for `allocator --help`, so they import only click and the standard library at the top.
"""
