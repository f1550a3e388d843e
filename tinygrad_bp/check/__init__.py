"""Gradient checking: verdicts with error bars, blame, step studies and a Hypothesis kit."""
