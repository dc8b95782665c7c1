// The exec of an upgrade or a rollback, and what the environment tells the next program.
#pragma once

#include "daemon/upgrade/rollback.h"

struct exec_inherited {
    int state_fd;
    struct rollback rollback;
    char *failure; // set only after a rollback: why the new program failed. The caller frees it.
};

// Both return only on failure, with a negative errno.
int exec_program(const char *program, char **argv, int state_fd, const struct rollback *rollback);
int exec_old_program(char **argv, const struct exec_inherited *inherited, const char *reason);

// Whether one of those two started this program. If so, fills `inherited`, and removes the
// variables from the environment.
bool exec_take_inherited(struct exec_inherited *inherited);
