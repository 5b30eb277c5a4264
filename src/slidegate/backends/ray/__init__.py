"""Work on Ray: tasks, training on several workers, and jobs."""
