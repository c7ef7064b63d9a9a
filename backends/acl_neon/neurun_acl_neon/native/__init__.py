"""The native runtime. It is written in a subset of Python, and compiled to machine code: Python never calls it.

`expansion` turns an image's program into a table of kernel calls for one set of sizes, and `dispatch` runs that table.
`language` describes the subset.
"""
