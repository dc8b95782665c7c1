sources += files(
  'destination.c',
  'feed.c',
  'fifo.c',
  'file.c',
  'output.c',
  'pipes.c',
  'resume.c',
  'ring.c',
  'saved.c',
  'scratch.c',
  'sink.c',
  'writer.c',
)
