-- Linux's generic error numbers, which x86-64 and arm64 share.
return {
  EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EIO = 5, ENXIO = 6, E2BIG = 7, ENOEXEC = 8,
  EBADF = 9, ECHILD = 10, EAGAIN = 11, ENOMEM = 12, EACCES = 13, EFAULT = 14, EBUSY = 16,
  EEXIST = 17, ENODEV = 19, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, ENFILE = 23, EMFILE = 24,
  ENOTTY = 25, ENOSPC = 28, ESPIPE = 29, ERANGE = 34, EDEADLK = 35, ENAMETOOLONG = 36, ENOSYS = 38,
  ENODATA = 61, EPROTO = 71, EOVERFLOW = 75, EILSEQ = 84, EOPNOTSUPP = 95, EADDRNOTAVAIL = 99,
  ENOTSUPP = 524, -- internal to the kernel, but BPF calls return it
}
