"""Starting, feeding and ending other programs."""
