decode_sources = files(
  'conversation.c',
  'exchange.c',
  'sql.c',
)
decode_libraries = []
