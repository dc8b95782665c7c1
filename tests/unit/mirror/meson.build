unit_tests += ['mirror/datagrams', 'mirror/feed', 'mirror/fifo', 'mirror/file']
