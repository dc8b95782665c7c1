sources += files(
  'destination.c',
  'feed.c',
  'fifo.c',
  'file.c',
  'legacy.c',
  'output.c',
  'pipes.c',
  'resume.c',
  'ring.c',
  'sink.c',
  'writer.c',
)
