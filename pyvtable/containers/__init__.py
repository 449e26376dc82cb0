"""`List[T]` and `Dict[K, V]`: their types, and their methods in Python."""
