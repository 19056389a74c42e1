"""Reading the files that people bring: images, lists, tables and arrays."""
