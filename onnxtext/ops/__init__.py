"""All that we know of operators: one table, with a file for each family, and the dims it uses."""
