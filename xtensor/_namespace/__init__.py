"""The standard's functions, one file to a chapter. Each checks, promotes and calls primitives."""
