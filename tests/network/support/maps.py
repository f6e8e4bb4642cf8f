"""Reading and writing a box's pinned maps, through libbpf."""

import contextlib
import ctypes
import os
import struct

libbpf = ctypes.CDLL("libbpf.so.1")
HASH, ARRAY, ARRAY_OF_MAPS, HASH_OF_MAPS = 1, 2, 12, 13


def checked(result):
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


class Map:
    def __init__(self, fd):
        info = ctypes.create_string_buffer(24)
        checked(libbpf.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(ctypes.c_uint32(24))))
        self.fd = fd
        self.type, self.id, self.key_size, self.value_size, self.size, self.flags = \
            struct.unpack("6I", info.raw)

    def keys(self):
        key, found = ctypes.create_string_buffer(self.key_size), []
        while not libbpf.bpf_map_get_next_key(self.fd, found[-1] if found else None, key):
            found.append(key.raw)
        return sorted(found)

    def get(self, key):
        """Not for a map with a value for each CPU. None if the key has no value."""
        value = ctypes.create_string_buffer(self.value_size)
        return None if libbpf.bpf_map_lookup_elem(self.fd, key, value) else value.raw

    def set(self, key, value):
        assert (len(key), len(value)) == (self.key_size, self.value_size)
        checked(libbpf.bpf_map_update_elem(self.fd, key, value, ctypes.c_uint64(0)))

    def clear(self, key):
        """Sets a value to zeros, for every CPU if the map has a value for each."""
        zeros = bytes((self.value_size + 7) // 8 * 8 * libbpf.libbpf_num_possible_cpus())
        checked(libbpf.bpf_map_update_elem(self.fd, key, zeros, ctypes.c_uint64(0)))

    def entries(self):
        """Leaves out an array's values that are all zeros."""
        if self.type != ARRAY:
            return {key: value for key in self.keys() if (value := self.get(key))}
        size, zeros = self.value_size, bytes(self.value_size)
        keys, values = (ctypes.create_string_buffer(self.size * each) for each in (4, size))
        count, last = ctypes.c_uint32(self.size), ctypes.c_uint32()
        libbpf.bpf_map_lookup_batch(self.fd, None, ctypes.byref(last), keys, values,
                                    ctypes.byref(count), None)
        assert count.value == self.size
        whole = values.raw
        return {index(i): value for i in range(self.size)
                if (value := whole[i * size:(i + 1) * size]) != zeros}


def index(number):
    return struct.pack("I", number)


@contextlib.contextmanager
def pinned(path):
    fd = checked(libbpf.bpf_obj_get(bytes(path)))
    try:
        yield Map(fd)
    finally:
        os.close(fd)
