"""Runs as pictures: DOT, Mermaid, the family of forks and the HTML report."""
