"""Running programs that were written for another library: `aliases` redirects imports, `program` starts a script."""
