"""Fit and export policies.

Workers import `tasks`, so neither it nor this file may import TensorFlow.
"""
