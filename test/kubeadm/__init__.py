"""As a package, this suite stops its cluster after its last test, and not at the end of the session."""
