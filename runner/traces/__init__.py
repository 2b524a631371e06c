"""From the files of a Harbor trial to the entries of its trace."""
