lowdown = find_program('lowdown', required: get_option('man'))
if not lowdown.found()
  subdir_done()
endif
man_page = find_program('../scripts/man_page.sh')

foreach page : ['spliced.8', 'splicectl.8', 'spliced.conf.5']
  custom_target(
    page,
    input: page + '.md',
    output: page,
    command: [man_page, lowdown, '@INPUT@'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
