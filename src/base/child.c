// This uses vfork, because posix_spawn cannot give the child its own descriptor limit.
#include "spliced/base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/wait.h>

#define EXIT_CANNOT_RUN 127

static rlim_t first_descriptor_limit = FD_SETSIZE;

void child_remember_descriptor_limit(void)
{
    const char *passed = getenv(CHILD_LIMIT_VARIABLE);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
        char number[24];
        first_descriptor_limit = limit.rlim_cur;
        snprintf(number, sizeof(number), "%llu", (unsigned long long)limit.rlim_cur);
        setenv(CHILD_LIMIT_VARIABLE, number, 1);
    } else if (passed && strtoull(passed, NULL, 10) > 0) {
        first_descriptor_limit = strtoull(passed, NULL, 10);
    }
}

struct launch {
    const char *program;
    char *const *arguments, *const *environment;
    const int *fds;
    int count;
    bool lowers_limit;
    int error_fd; // a successful exec closes it; otherwise the child writes its errno to it
};

static int assign_descriptors(const struct launch *launch)
{
    // First copy each source that a dup2 below would overwrite.
    int sources[CHILD_MAX_DESCRIPTORS];
    for (int i = 0; i < launch->count; i++) {
        sources[i] = launch->fds[i] < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : launch->fds[i];
        if (sources[i] >= 0 && sources[i] < launch->count)
            sources[i] = fcntl(sources[i], F_DUPFD_CLOEXEC, launch->count);
        if (sources[i] < 0)
            return -errno;
    }
    for (int i = 0; i < launch->count; i++)
        if (dup2(sources[i], i) < 0)
            return -errno;
    return 0;
}

static int lower_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return -errno;
    limit.rlim_cur = MIN(limit.rlim_cur, first_descriptor_limit);
    return setrlimit(RLIMIT_NOFILE, &limit) < 0 ? -errno : 0;
}

static int execute(const struct launch *launch)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    int result = setpgid(0, 0) < 0 ? -errno : assign_descriptors(launch);
    if (result == 0 && launch->lowers_limit)
        result = lower_descriptor_limit();
    if (result < 0)
        return result;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(launch->program, launch->arguments, launch->environment);
    return -errno;
}

// The child shares our memory until the exec, so it may only make system calls.
__attribute__((noinline, noreturn)) static void run_child(const struct launch *launch)
{
    int error = execute(launch);
    _exit(write(launch->error_fd, &error, sizeof(error)) < 0 ? EXIT_FAILURE : EXIT_CANNOT_RUN);
}

// Returns the pid or a negative errno. A fork would copy our page tables for every check.
__attribute__((noinline)) static pid_t start_child(const struct launch *launch)
{
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid = vfork(); // NOLINT(bugprone-unsafe-functions,cert-msc24-c,cert-msc33-c)
    if (pid == 0)
        run_child(launch);
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    return pid < 0 ? -errno : pid;
}

static int spawn(pid_t *pid, struct launch launch)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int read_end = ends[0];
    launch.error_fd = fcntl(ends[1], F_DUPFD_CLOEXEC, launch.count);
    int error = launch.error_fd < 0 ? -errno : 0;
    close(ends[1]);
    if (error)
        return error;
    // No handler of ours may run in the child.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = start_child(&launch);
    close(launch.error_fd);
    if (child < 0)
        error = child;
    else if (read(read_end, &error, sizeof(error)) > 0)
        waitpid(child, NULL, 0);
    else
        *pid = child;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int child_spawn(pid_t *pid, const char *program, char *const *arguments, char *const *environment,
                const int *fds, int count)
{
    return spawn(pid, (struct launch){program, arguments, environment, fds, count, false, -1});
}

int child_spawn_limited(pid_t *pid, const char *program, char *const *arguments,
                        char *const *environment, const int *fds, int count)
{
    return spawn(pid, (struct launch){program, arguments, environment, fds, count, true, -1});
}
