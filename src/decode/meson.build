decode_sources = files(
  'conversation.c',
  'exchange.c',
)
decode_libraries = []
