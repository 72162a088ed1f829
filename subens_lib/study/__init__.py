"""Turns a parameter file into a folder of members' outputs. Nothing here imports Jupyter or Matplotlib.

`params` reads the file, and `experiment` makes its configurations. `plan` lists the members that each one needs, and
`lookup` finds those that exist. `jobs` trains the others into the `store`. `member_writing` writes the folder, and
`outputs` reads it.
"""
