"""What a native type is: one description serves fields, signatures, buffers and jobs."""
