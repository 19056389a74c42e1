"""Reading the files that people bring, such as images, archives, tables and weights, and writing files safely."""
