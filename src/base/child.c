#include "spliced/base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>

int child_spawn(pid_t *pid, const char *program, char *const *arguments, char *const *environment,
                const int *fds, int count)
{
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    int error = 0;
    // One whose number another is about to take must get out of the way.
    int copies[CHILD_MOST_DESCRIPTORS];
    for (int i = 0; i < count; i++) {
        bool is_in_the_way = fds[i] >= 0 && fds[i] < i;
        copies[i] = is_in_the_way ? fcntl(fds[i], F_DUPFD_CLOEXEC, count) : -1;
        if (is_in_the_way && copies[i] < 0)
            error = errno;
        else if (error == 0 && fds[i] < 0)
            error = posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
        else if (error == 0)
            error =
                posix_spawn_file_actions_adddup2(&actions, is_in_the_way ? copies[i] : fds[i], i);
    }
    if (error == 0)
        error = posix_spawn(pid, program, &actions, &attributes, arguments, environment);
    for (int i = 0; i < count; i++)
        close_fd(&copies[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}
