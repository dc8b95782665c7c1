// The command line of `spliced`.
#pragma once

#include "spliced/proxy/loaded_conf.h"

enum exit_status {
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
    const char *conf_path; // NULL when flags take the file's place
    bool is_default_conf, began_with_pipe, show_secrets;
    struct conf_flags flags;
};

// Returns -1 to go on, or else the exit status. options_free must follow either way.
int options_parse(int argc, char **argv, struct options *options);
void options_free(struct options *options);

// A pipe gives its text once. To read it again would hang, or give an empty conf.
bool options_conf_is_piped(const struct options *options);

#define PIPED_CONF_REFUSAL                                                                         \
    "a conf from a pipe or from standard input cannot be read again; to reload or upgrade, save "  \
    "it in a file and restart with -c FILE"

// As conf_load and then loaded_conf_load, from wherever the options say.
struct loaded_conf *options_load(const struct options *options, struct text *report);

// The same, but `printed`, unless it is NULL, takes the file's place.
struct loaded_conf *options_load_instead(const struct options *options, const struct text *printed,
                                         struct text *report);
