"""The stored form of each domain class.

Field and column names in this package are the storage format. Never rename one: existing rows would load its default.
Every conversion names each field on both sides, so domain classes can be renamed freely.
"""
