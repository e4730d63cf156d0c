"""Setting up git, and the merge driver that it calls."""
