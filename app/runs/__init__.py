"""A run: what identifies it, writing its folder, and everything that is done with a finished one."""
