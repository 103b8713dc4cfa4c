"""With this folder on PYTHONPATH, Tackroom's own modules see what they would on Windows.

Libraries still see Linux, since their Windows code cannot run here.
"""

import builtins
import errno
import os
import sys
import types
from contextlib import suppress
from pathlib import Path

OURS = ("dashboard", "runs", "workers")
ABSENT_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
ABSENT_NAMES = {
    "os": "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_PATH chown fchdir fchmod fchown fdatasync fork fwalk getegid "
    "geteuid getgid getloadavg getpgid getuid killpg mkfifo pidfd_open pipe2 pread sched_getaffinity setsid statvfs "
    "sysconf uname",
    "select": "epoll poll",
    "signal": "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 alarm setitimer",
    "socket": "AF_UNIX SCM_RIGHTS SO_REUSEPORT recv_fds send_fds",
    "sys": "",
    "time": "clock_gettime tzset",
}
OTHER_VALUES = {("sys", "platform"): "win32", ("os", "name"): "nt"}
real_import = builtins.__import__


class Narrowed(types.ModuleType):
    def __getattr__(self, name):
        if name in ABSENT_NAMES[self.__name__].split():
            raise AttributeError(f"On Windows, {self.__name__} has no {name}.")
        return OTHER_VALUES.get((self.__name__, name)) or getattr(sys.modules[self.__name__], name)


def package_of(names):
    return (names or {}).get("__name__", "").partition(".")[0]


def narrowed_import(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = package_of(globals) in OURS and not level
    if is_ours and name in ABSENT_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}.")
    module = real_import(name, globals, locals, fromlist, level)
    return Narrowed(name) if is_ours and name in ABSENT_NAMES else module


def is_our_call():
    frame = sys._getframe(1).f_back
    while frame and package_of(frame.f_globals) in sys.stdlib_module_names:
        frame = frame.f_back
    return frame and package_of(frame.f_globals) in OURS


def open_files():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


def refuse_as_windows_does(event, arguments):
    """It opens no folder, and renames or removes nothing that is open."""
    if event not in ("open", "os.rename", "os.remove", "shutil.rmtree") or not is_our_call():
        return
    paths = [Path(each).absolute() for each in arguments[: 1 + (event == "os.rename")] if isinstance(each, str | Path)]
    if event == "open":
        is_refused = package_of(sys._getframe(1).f_globals) in OURS and any(map(Path.is_dir, paths))
    else:
        is_refused = any(file.is_relative_to(path) for file in open_files() for path in paths)
    if is_refused:
        raise PermissionError(errno.EACCES, f"Windows would refuse this {event}", os.fspath(paths[-1]))


builtins.__import__ = narrowed_import
sys.addaudithook(refuse_as_windows_does)
