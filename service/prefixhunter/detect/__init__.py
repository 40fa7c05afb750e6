"""Everything between the tree and a Detection."""
