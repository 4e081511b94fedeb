"""Runs the Go client's own messaging and admin tests, from its module, against a broker."""
