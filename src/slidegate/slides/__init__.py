"""From a slide file to tiles: `opening`, then `grid`, then `reading`."""
