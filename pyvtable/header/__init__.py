"""C headers, both ways: writing one for our classes, and checking them against a library's."""
