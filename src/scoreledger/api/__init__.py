"""The use cases, which the commands and `Lab` both call. They print nothing.

Users import the public names from `scoreledger`.
"""
