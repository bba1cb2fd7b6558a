"""One door per protocol. A door only translates to and from the run path."""
