"""The steps from a traced graph to launches, one to a file. `program.py` gives their order."""
