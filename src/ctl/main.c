#include <string.h>

#include "spliced/base/file.h"
#include "spliced/ctl/capture/commands.h"
#include "spliced/ctl/command.h"
#include "spliced/ctl/output.h"
#include "spliced/ctl/tap.h"

static const struct command *const commands[] = {
    &status_command, &top_command,     &connections_command, &kill_command,  &server_command,
    &reload_command, &upgrade_command, &tap_command,         &flows_command, &extract_command,
    &grep_command,   &replay_command,  &extcap_command,      NULL,
};

int main(int argc, char **argv)
{
    output_init();
    if (argc > 0 && strcmp(file_base_name(argv[0]), EXTCAP_PROGRAM) == 0)
        return extcap_main(argc, argv);
    return command_dispatch(commands, argc, argv);
}
