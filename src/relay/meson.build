sources += files(
  'datagram/options.c',
  'datagram/receive.c',
  'datagram/send.c',
  'datagram/socket.c',
  'kernel/kernel_path.c',
  'kernel/sockmap_test.c',
  'stream/bandwidth.c',
  'stream/coalesce.c',
  'stream/deadline.c',
  'stream/extra.c',
  'stream/file_source.c',
  'stream/pool.c',
  'stream/ready_queue.c',
  'stream/relay.c',
  'stream/relay_hooks.c',
  'stream/saved.c',
  'stream/state.c',
  'stream/timing.c',
  'stream/transfer.c',
)

without_bpf = files('kernel/sockmap_absent.c')
libbpf = dependency('libbpf', version: '>=1.0', required: get_option('bpf'))
clang = find_program('clang', required: get_option('bpf'))
bpftool = find_program('bpftool', '/usr/sbin/bpftool', required: get_option('bpf'))
# Ubuntu's bpftool is a wrapper, which fails unless the running kernel's tools are installed.
has_bpftool = bpftool.found() and run_command(
  bpftool, 'version', check: get_option('bpf').enabled()).returncode() == 0
if not (libbpf.found() and clang.found() and has_bpftool)
  sources += without_bpf
  subdir_done()
endif

# Debian keeps <asm/types.h> in a folder for each architecture, which the BPF target does not search.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
program = custom_target(
  input: 'kernel/sockmap.bpf.c',
  output: 'sockmap.bpf.o',
  depfile: 'sockmap.bpf.d',
  command: [
    clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Wextra', '-MD', '-MF', '@DEPFILE@',
    '-fdebug-prefix-map=' + meson.project_source_root() + '=.', '-fdebug-compilation-dir=.',
    '-I' + meson.project_source_root() / 'include', '-I' + meson.project_source_root() / 'src',
    '-idirafter', '/usr/include' / multiarch,
    '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
# Linking drops the DWARF, and keeps the BTF that CO-RE needs.
linked = custom_target(
  input: program,
  output: 'sockmap.linked.o',
  command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
)
skeleton = custom_target(
  input: linked,
  output: 'sockmap.skel.h',
  command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'sockmap_bpf'],
  capture: true,
)
sources += [files('kernel/sockmap.c'), skeleton]
libraries += libbpf
