"""Optimizers, their schedules, and the rules that apply their updates."""
