"""Our training step and evaluation against the authors' code. docs/performance.md has the method."""
