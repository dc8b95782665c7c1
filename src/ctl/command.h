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

struct invocation {
    const struct command *command;
    struct {
        const struct command_option *option;
        const char *value;
    } given[MAX_OPTIONS];
    size_t given_count;
    const char **words; // the arguments that are no options, in order
    size_t word_count;
    bool has_seen_dashes;
    bool wants_json;
    nanoseconds timeout;
};

struct command {
    const char *name, *arguments, *summary, *description;
    const struct command_option *options; // may be NULL
    bool takes_filter;
    size_t max_words;    // the command itself refuses too few
    nanoseconds timeout; // 0 for the usual one
    // Returns the exit status.
    int (*run)(const struct invocation *invocation);
};

extern const struct command status_command, top_command, connections_command, kill_command,
    server_command, reload_command, upgrade_command;

// Parses the arguments and runs one of `commands`, which ends with NULL. Returns the exit status.
int command_dispatch(const struct command *const *commands, int argc, char **argv);

// The option's value, "" for a flag, or NULL if it was not given.
const char *invocation_option(const struct invocation *invocation, const char *name);

// These leave the result alone if the option was not given. They return 0 or EXIT_USAGE.
int invocation_number(const struct invocation *invocation, const char *name, uint64_t max,
                      uint64_t *number); // from 1
int invocation_duration(const struct invocation *invocation, const char *name, nanoseconds least,
                        nanoseconds *duration);

// Says what is wrong with the arguments, and returns EXIT_USAGE.
int invocation_refuse(const struct invocation *invocation, const char *format, ...) PRINTF_LIKE(2);
