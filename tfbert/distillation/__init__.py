"""Distillation: teachers label texts, and a student learns from those labels."""
