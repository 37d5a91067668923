"""Kernel generators, a module for each family of ops."""
