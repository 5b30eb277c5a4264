"""A reader for each file format. `slides.opening` chooses among them."""
