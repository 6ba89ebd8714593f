"""The code inside a fork server and its children.

Whatever a fork server imports makes every fork dearer, so these modules import almost nothing, `typing`
included, and prefer the interpreter's built-in modules (`posix`, `_signal`, `_ast`) to their wrappers.
"""
