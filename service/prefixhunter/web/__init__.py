"""The live page and the self-contained report."""
