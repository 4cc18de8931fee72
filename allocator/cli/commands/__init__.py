"""Each module here exposes `commands`, a list of click commands.

`allocator --help` imports them all, so at the top they import only what loads quickly:
click, the standard library and a few small modules of ours.
"""
