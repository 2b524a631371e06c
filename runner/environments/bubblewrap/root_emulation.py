"""Lets package managers work in a sandbox whose only user is root.

A user namespace that needs no /etc/subuid has one user, so the kernel refuses every other. A
seccomp filter makes those calls succeed and do nothing. It grants no privilege.
"""

import ctypes
import tempfile
from functools import cache

# apt notices that it is still root, and would stop.
APT_FILE = "/etc/apt/apt.conf.d/99scoreledger"
APT_SETTING = 'APT::Sandbox::User "root";\n'
_CALLS = (
    *("chown", "fchown", "fchownat", "lchown", "setgroups", "setuid", "setgid"),
    *("setreuid", "setregid", "setresuid", "setresgid"),
)
# From seccomp.h.
_ALLOW, _RETURN_ZERO = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x00050000)
_ON_OTHER_ARCHITECTURE = 2


@cache
def seccomp_filter() -> bytes:
    """The filter in the form that `bwrap --seccomp` reads. slirp4netns needs the same library."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    codes = [library.seccomp_attr_set(rules, _ON_OTHER_ARCHITECTURE, _ALLOW)]
    for name in _CALLS:
        number = library.seccomp_syscall_resolve_name(name.encode())
        codes.append(library.seccomp_rule_add_array(rules, _RETURN_ZERO, number, 0, None))
    with tempfile.TemporaryFile() as file:
        codes.append(library.seccomp_export_bpf(rules, file.fileno()))
        library.seccomp_release(rules)
        if any(codes):
            raise OSError(-min(codes), "libseccomp made no filter")
        file.seek(0)
        return file.read()
