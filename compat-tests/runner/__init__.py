"""Runs the official Pulsar clients' scenarios against a broker that it starts."""
