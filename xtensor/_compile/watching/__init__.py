"""Finds the Python state that a traced function reads and changes.

`frames` follows the bytecode that runs, `lookups` and `calls` work out what each step reads,
`ledger` notes that, and `guards` checks it before each replay.
"""
