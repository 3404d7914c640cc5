"""Photos and tables, each source of which is read into a `Task`. Nothing here imports JAX."""
