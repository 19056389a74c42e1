"""Running a backbone over images, frozen or live."""
