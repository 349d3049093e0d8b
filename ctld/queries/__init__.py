"""Answers to the commands that only read, with a module for each subject. All are pure."""
