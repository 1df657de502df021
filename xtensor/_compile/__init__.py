"""`compile`, `trace` and `profile`: a function is traced once, rewritten, fused and replayed."""
