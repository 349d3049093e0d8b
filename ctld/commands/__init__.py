"""`decide`, with a module for each subject: no I/O, no clock, no Trio."""
