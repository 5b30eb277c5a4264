"""One function per pipeline step: the only place where the other packages meet."""
