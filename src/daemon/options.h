// The command line of `spliced`.
#pragma once

#include "daemon/conf_watch.h"
#include "spliced/proxy/loaded_conf.h"

enum exit_status {
    OPTIONS_CONTINUE = -1, // not an exit: the caller runs the action
    EXIT_USAGE = 2,
    EXIT_BAD_CONF = 78,
};

enum action {
    ACTION_RUN,
    ACTION_CHECK,
    ACTION_PRINT,
    ACTION_DRY_RUN,
};

struct options {
    char **argv;
    enum action action;
    const char *conf_path; // NULL if --listen and --to are used instead
    bool is_default_conf, began_with_pipe, show_secrets, watches_conf;
    struct file_version first_conf_version; // for --watch: from before the conf was first read
    struct conf_flags flags;
};

// Returns OPTIONS_CONTINUE or an exit status. Call options_free in either case.
int options_parse(int argc, char **argv, struct options *options);
void options_free(struct options *options);

// A pipe can be read only once. A second read would hang, or find an empty conf.
bool options_conf_is_piped(const struct options *options);

#define PIPED_CONF_REFUSAL                                                                         \
    "a conf from a pipe or from standard input cannot be read again; to reload or upgrade, save "  \
    "it in a file and restart with -c FILE"

// Loads the conf that the options name, or `printed` if that is not NULL. Adds errors and warnings
// to `report`. Returns NULL after an error.
struct loaded_conf *options_load(const struct options *options, const struct text *printed,
                                 struct text *report);
