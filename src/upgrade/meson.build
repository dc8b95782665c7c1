sources += files(
  'adoption.c',
  'arrival.c',
  'channel.c',
  'counts.c',
  'departure.c',
  'finisher.c',
  'finishing.c',
  'fittings.c',
  'ports.c',
  'queueing.c',
  'saved_connection.c',
  'servers.c',
)
