"""Runs the tests of the Go client's `pulsar` package, from its module, against a broker."""
