// Wireshark's extcap protocol. Wireshark asks for interfaces, link types and settings, and then
// runs us with a FIFO to write to. It reports any output on standard error as a failure.
#include <fcntl.h>

#include "ctl/commands/filter_options.h"
#include "ctl/commands/tap.h"
#include "ctl/ui/output.h"

#define INTERFACE "spliced"
#define NO_CAPTURE_FILTERS "spliced takes no capture filter: use the interface's options"

// A setting that is left empty is not passed to us.
static void add_settings(struct text *out, unsigned *number, const char *group,
                         const struct command_option *option)
{
    for (; option->name; option++) {
        if (!option->value)
            continue;
        text_printf(out,
                    "arg {number=%u}{call=--%s}{display=%s}{tooltip=%s}{placeholder=%s}"
                    "{type=string}{group=%s}\n",
                    (*number)++, option->name, option->name, option->help, option->value, group);
    }
}

static int show_settings(void)
{
    static const struct command_option capture_options[] = {
        TAP_SHARED_OPTIONS, {"socket", "PATH", "the control socket, if not the default", 0}, {0}};
    AUTO_TEXT struct text out = {0};
    unsigned number = 0;
    add_settings(&out, &number, "Filter", filter_options);
    add_settings(&out, &number, "Capture", capture_options);
    return output_print(&out);
}

static int capture(const struct invocation *invocation, bool has_capture_filter)
{
    const char *fifo = invocation_option(invocation, "fifo");
    if (!fifo)
        return usage_error(invocation, "--capture needs --fifo");
    // Open the FIFO even before an error, or Wireshark waits for it forever.
    AUTO_CLOSE int fd UNUSED = open(fifo, O_WRONLY | O_CLOEXEC);
    return has_capture_filter ? output_error(NO_CAPTURE_FILTERS) : tap_run(invocation, fifo, true);
}

static int run(const struct invocation *invocation)
{
    if (invocation_option(invocation, "extcap-interfaces"))
        return output_line("extcap {version=" SPLICED_VERSION "}\n"
                           "interface {value=" INTERFACE "}{display=Connections through spliced}");
    const char *interface = invocation_option(invocation, "extcap-interface");
    if (!interface || strcmp(interface, INTERFACE) != 0)
        return usage_error(invocation,
                           "give --extcap-interfaces, or --extcap-interface " INTERFACE);
    if (invocation_option(invocation, "extcap-dlts"))
        return output_line("dlt {number=1}{name=EN10MB}{display=Ethernet}");
    if (invocation_option(invocation, "extcap-config"))
        return show_settings();
    const char *filter = invocation_option(invocation, "extcap-capture-filter");
    if (invocation_option(invocation, "capture"))
        return capture(invocation, filter && *filter);
    if (!filter)
        return usage_error(invocation, "give --extcap-dlts, --extcap-config or --capture");
    // Wireshark is checking a filter, and shows any output as the filter's error.
    return *filter ? output_line(NO_CAPTURE_FILTERS) : EXIT_SUCCESS;
}

const struct command extcap_command = {
    .name = "extcap",
    .arguments = "OPTION...",
    .summary = "act as a capture interface for Wireshark",
    .description = "Wireshark and tshark run this, through a link named " EXTCAP_PROGRAM " in\n"
                   "their extcap folder. They then list a tap as the interface '" INTERFACE "'.",
    .options =
        (const struct command_option[]){
            {"extcap-interfaces", NULL, "list the interface", 0},
            {"extcap-version", "VERSION", "Wireshark's version", 0},
            {"extcap-interface", "NAME", "the interface to use", 0},
            {"extcap-dlts", NULL, "list its link type", 0},
            {"extcap-config", NULL, "list its settings", 0},
            {"extcap-capture-filter", "TEXT", "refused unless empty", 0},
            {"capture", NULL, "start capturing", 0},
            {"fifo", "PATH", "where to write the capture", 0},
            TAP_SHARED_OPTIONS,
            {0},
        },
    .filter = filter_options,
    .run = run,
};

int extcap_main(int argc, char **argv)
{
    AUTO_FREE char **words = (char **)calloc((size_t)argc + 2, sizeof(*words));
    if (!words)
        return output_out_of_memory();
    memcpy((void *)(words + 1), (void *)argv, (size_t)argc * sizeof(*words));
    words[0] = argv[0];
    words[1] = (char *)extcap_command.name;
    return command_dispatch((const struct command *const[]){&extcap_command, NULL}, argc + 1,
                            words);
}
