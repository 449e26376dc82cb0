"""Jobs: one function over many elements, in a native loop."""
