"""Traces and labels in tables of text."""
