# spliced with calls that a test can make fail. Nothing of this is in the installed program.
wrapped = [
  'malloc', 'calloc', 'realloc', 'reallocarray', 'aligned_alloc', 'strdup', 'strndup', 'asprintf',
  'mmap64', 'pthread_create', 'open64', 'accept4', 'socket', 'connect', 'shutdown', 'pipe2',
  'fcntl64', 'splice', 'tee', 'sendfile64', 'pread64', 'pwrite64', 'recv', '__recv_chk', 'send',
  'sendmsg', 'syscall', 'ev_set_allocator', 'bind', 'setsockopt', 'recvmmsg', 'sendmmsg', 'sendto',
  'timerfd_create', 'timerfd_settime',
]

executable(
  'spliced',
  '../../src/daemon/main.c',
  'allocations.c',
  'system_calls.c',
  'trigger.c',
  c_args: openssl.found() ? '-DWITH_OPENSSL' : [],
  dependencies: core,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
)
