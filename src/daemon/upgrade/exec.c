#include "daemon/upgrade/exec.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#define DESCRIPTORS_VARIABLE "SPLICED_UPGRADE"
#define FAILURE_VARIABLE "SPLICED_UPGRADE_FAILURE"
#define MAX_FAILURE_LENGTH (8 * KIB)

static int export_descriptors(int state_fd, const struct rollback *rollback)
{
    int fds[] = {state_fd, rollback->program_fd, rollback->conf_fd};
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        if (fds[i] >= 0 && fcntl(fds[i], F_SETFD, 0) < 0)
            return -errno;
    char numbers[48];
    snprintf(numbers, sizeof(numbers), "%d,%d,%d", fds[0], fds[1], fds[2]);
    return setenv(DESCRIPTORS_VARIABLE, numbers, 1) < 0 ? -errno : 0;
}

int exec_program(const char *program, char **argv, int state_fd, const struct rollback *rollback)
{
    int result = export_descriptors(state_fd, rollback);
    if (result == 0 && execv(program, argv) < 0)
        result = -errno;
    unsetenv(DESCRIPTORS_VARIABLE);
    return result;
}

int exec_old_program(char **argv, const struct exec_inherited *inherited, const char *reason)
{
    char message[MAX_FAILURE_LENGTH];
    snprintf(message, sizeof(message), "the new program could not start: %s", reason);
    int result = setenv(FAILURE_VARIABLE, message, 1) < 0
                     ? -errno
                     : export_descriptors(inherited->state_fd, &inherited->rollback);
    if (result == 0 && fexecve(inherited->rollback.program_fd, argv, environ) < 0)
        result = -errno;
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return result;
}

static int take_number(const char **list)
{
    char *end;
    long number = strtol(*list, &end, 10);
    *list = *end ? end + 1 : end;
    return number > STDERR_FILENO && number <= INT32_MAX ? (int)number : -1;
}

bool exec_take_inherited(struct exec_inherited *inherited)
{
    const char *numbers = getenv(DESCRIPTORS_VARIABLE);
    if (!numbers)
        return false;
    const char *failure = getenv(FAILURE_VARIABLE);
    inherited->failure = failure ? strdup(failure) : NULL;
    inherited->state_fd = take_number(&numbers);
    inherited->rollback.program_fd = take_number(&numbers);
    inherited->rollback.conf_fd = take_number(&numbers);
    // After a rollback, this is the old program, so there is none to go back to.
    if (failure)
        close_fd(&inherited->rollback.program_fd);
    unsetenv(DESCRIPTORS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return true;
}
