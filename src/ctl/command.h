// What a command of splicectl is, and how its arguments reach it.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/failure.h"

#define EXIT_USAGE 2
#define MAX_OPTIONS 32

// A list of these ends with a zeroed one.
struct command_option {
    const char *name;
    const char *value; // its name in the help; NULL for a flag
    const char *help;
    char letter;
};

// The parsed command line.
struct invocation {
    const struct command *command;
    struct {
        const struct command_option *option;
        const char *value;
    } given[MAX_OPTIONS];
    size_t given_count;
    const char **words; // the arguments that are not options, in order
    size_t word_count;
    bool has_seen_dashes; // "--"
    bool wants_json;
    nanoseconds timeout;
};

struct command {
    const char *name, *arguments, *summary, *description;
    const struct command_option *options; // may be NULL
    const struct command_option *filter;  // filter_options, or NULL
    size_t max_words;                     // the command itself refuses too few
    nanoseconds timeout;                  // 0 for the default
    // Returns the exit status.
    int (*run)(const struct invocation *invocation);
};

extern const struct command status_command, top_command, connections_command, kill_command,
    server_command, reload_command, upgrade_command, recent_command, show_command;

// Parses the arguments and runs one of `commands`, which ends with NULL. Returns the exit status.
int command_dispatch(const struct command *const *commands, int argc, char **argv);

// The option's value, "" for a flag, or NULL if it was not given.
const char *invocation_option(const struct invocation *invocation, const char *name);

// These return 0 or EXIT_USAGE. They leave the result unchanged if the option was not given.
int invocation_number(const struct invocation *invocation, const char *name, uint64_t max,
                      uint64_t *number); // 1 to `max`
int invocation_duration(const struct invocation *invocation, const char *name, nanoseconds min,
                        nanoseconds *duration);

// Prints what is wrong with the arguments, and returns EXIT_USAGE.
int usage_error(const struct invocation *invocation, const char *format, ...) PRINTF_LIKE(2);
