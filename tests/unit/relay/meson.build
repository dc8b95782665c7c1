unit_tests += ['relay/gate']
