"""Who owns which bytes, and for how long."""
