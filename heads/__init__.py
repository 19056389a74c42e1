"""Features in, decisions out. Nothing here sees a path, an image or a target label."""
