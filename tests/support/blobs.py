"""Blobs in memory, for the functions that write and read trees."""

from hashlib import sha256


class MemoryBlobs:
    def __init__(self):
        self.stored = {}

    def put(self, content):
        self.stored[ref := sha256(content).hexdigest()] = content
        return ref

    async def get(self, ref):
        return self.stored[ref]
