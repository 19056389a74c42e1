"""The files that labelling tools and data set libraries export."""
