"""Finding slides in public archives and downloading them."""
