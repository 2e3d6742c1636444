"""HTML pages that need no network and run no script, and the images in them."""
