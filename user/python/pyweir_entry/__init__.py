"""The package's entry points, which run even for someone who is not using pyweir.

They are outside pyweir so that they load neither it nor NumPy until it is wanted.
"""
