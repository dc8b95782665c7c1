unit_tests += ['ctl/matcher', 'ctl/needle', 'ctl/tracker', 'ctl/udp_tracker']
folder = '../../../src/ctl/capture'
ctl_tested = files(
  folder / 'flow.c',
  folder / 'flow_table.c',
  folder / 'matcher.c',
  folder / 'needle.c',
  folder / 'reorder.c',
  folder / 'tracker.c',
  folder / 'udp_tracker.c',
)
