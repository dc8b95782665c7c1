// splicectl. command.c parses the arguments, and runs one of the commands listed here.
//
// commands/ controls a running daemon. Each command sends JSON requests through client.c, and
// prints the replies with ui/. capture/ and replay/ work on capture files, and need no daemon.
//
// A command returns an exit status, after it has printed its own errors.
#include <string.h>

#include "ctl/capture/commands.h"
#include "ctl/command.h"
#include "ctl/commands/tap.h"
#include "ctl/requests/commands.h"
#include "ctl/ui/output.h"
#include "spliced/base/file.h"

static const struct command *const commands[] = {
    &status_command, &top_command,      &connections_command,
    &recent_command, &show_command,     &kill_command,
    &server_command, &reload_command,   &upgrade_command,
    &tap_command,    &requests_command, &digest_command,
    &flows_command,  &extract_command,  &grep_command,
    &replay_command, &extcap_command,   NULL,
};

int main(int argc, char **argv)
{
    output_init();
    if (argc > 0 && strcmp(file_base_name(argv[0]), EXTCAP_PROGRAM) == 0)
        return extcap_main(argc, argv);
    return command_dispatch(commands, argc, argv);
}
